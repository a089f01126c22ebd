#include "convloom_rtl.h"

#include <stdlib.h>
#include <string.h>

#define ADDRESS 0x100000u
#define SLICE_CYCLES 20000u

void *harness_open(const convloom_rtl_settings *settings);
void harness_close(void *harness);
void harness_randomize_rams(void *harness);
void harness_run(void *harness, uint64_t cycles);
uint32_t harness_read(void *harness, uint32_t offset_bytes);
void harness_write(void *harness, uint32_t offset_bytes, uint32_t value);
void harness_map(void *harness, uint64_t address, uint8_t *bytes, uint64_t size);
const char *harness_violation(void *harness);

const char *convloom_rtl_violation(const convloom_rtl *rtl) {
    const char *violation = harness_violation(rtl->harness);
    return *violation ? violation : NULL;
}

/* After a violation the memory is silent, and the frame would never end. */
static uint32_t read_register(void *context, uint32_t offset_bytes) {
    if (!convloom_rtl_violation(context))
        return harness_read(((convloom_rtl *)context)->harness, offset_bytes);
    return offset_bytes == CONVLOOM_REG_FAULT ? CONVLOOM_FAULT_BUS_ERROR : 0;
}

static void write_register(void *context, uint32_t offset_bytes, uint32_t value) {
    void *const harness = ((convloom_rtl *)context)->harness;
    if (offset_bytes == CONVLOOM_REG_COMMAND && value & CONVLOOM_COMMAND_START)
        harness_randomize_rams(harness);
    harness_write(harness, offset_bytes, value);
}

static uint8_t *in_dram(const convloom_rtl *rtl, const void *data) {
    return rtl->dram + ((const uint8_t *)data - (const uint8_t *)rtl->memory);
}

static void flush(void *context, void *data, size_t bytes) {
    memcpy(in_dram(context, data), data, bytes);
}

static void invalidate(void *context, void *data, size_t bytes) {
    memcpy(data, in_dram(context, data), bytes);
}

static void idle(void *context) { harness_run(((convloom_rtl *)context)->harness, SLICE_CYCLES); }

const char *convloom_rtl_open(convloom_rtl *rtl, const convloom_rtl_settings *settings,
                              size_t bytes) {
    uint8_t *const both = calloc(2, bytes);
    *rtl = (convloom_rtl){.memory = both, .address = ADDRESS, .bytes = bytes};
    if (!both) return "there is not enough memory for the simulation";
    rtl->dram = both + bytes;
    rtl->harness = harness_open(settings);
    harness_map(rtl->harness, rtl->address, rtl->dram, bytes);
    rtl->device = (convloom_device){rtl, read_register, write_register, flush, invalidate, idle};
    return NULL;
}

void convloom_rtl_close(convloom_rtl *rtl) {
    if (rtl->harness) harness_close(rtl->harness);
    free(rtl->memory);
    *rtl = (convloom_rtl){.memory = NULL};
}
