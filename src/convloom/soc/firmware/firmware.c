/* Runs networks for the PC, on the native runtime. The boot ROM calls it once for each job. */
#include <irq.h>
#include <stdio.h>
#include <system.h>

#include "convloom_litex.h"
#include "memory_map.h"
#include "runtime/network.h"

/* remote.py has the same layout. */
typedef struct {
    uint32_t action;
    convloom_network *network;
    void *data;
    uint32_t bytes, width, height;
    /* For each segment, the counters and then so many entries of their log. */
    uint32_t *counters, log_entries;
    convloom_limits limits;
    loom_placement placement;
    convloom_results results;
} job;

void isr(void);
const char *run_job(job *given);

static convloom_device plain, counting;
static job *current;
static uint32_t *next_counter;

static void keep(const uint32_t *registers) {
    for (size_t at = 0; at < CONVLOOM_COUNTERS; ++at) {
        *next_counter++ = plain.read(plain.context, registers[at]);
    }
}

/* The next segment overwrites the counters, so they are kept as each one is acknowledged. */
static void write_and_count(void *context, uint32_t offset_bytes, uint32_t value) {
    static const uint32_t totals[] = CONVLOOM_COUNTER_REGS, logged[] = CONVLOOM_LOG_REGS;
    plain.write(context, offset_bytes, value);
    if (offset_bytes != CONVLOOM_REG_COMMAND || value != CONVLOOM_COMMAND_ACKNOWLEDGE) return;
    if (current->action == ACTION_ATTACH) return;
    keep(totals);
    for (uint32_t entry = 0; entry < current->log_entries; ++entry) {
        plain.write(context, CONVLOOM_REG_LOG_INDEX, entry);
        keep(logged);
    }
}

/* The link has checked the data. This leaves in `bytes` what the PC must then attach. */
static const char *open_network(job *given) {
    const convloom_options options = {given->limits.top, 0, 0};
    const char *wrong = loom_open_intact(&given->network, given->data, given->bytes, &options);
    if (!wrong) given->bytes = convloom_network_about(given->network)->memory_bytes;
    return wrong;
}

static const char *attach(job *given) {
    return convloom_attach(given->network, &counting, given->data, (uintptr_t)given->data,
                           given->bytes);
}

static const char *predict(job *given) {
    const convloom_image image = {given->data, given->width, given->height, 0, CONVLOOM_RGB};
    const int is_resized = given->action == ACTION_PREDICT_RESIZED;
    next_counter = given->counters;
    return loom_predict(given->network, &image, is_resized ? &given->placement : NULL,
                        &given->limits, &given->results);
}

__attribute__((interrupt, aligned(4))) static void on_trap(void) {
    if ((int32_t)csrr(mcause) >= 0) {
        printf("trap %lu at %#lx: restarting\n", csrr(mcause), csrr(mepc));
        __asm__ volatile("jr zero"); /* The boot ROM. */
    }
    isr();
}

/* Returns null, or what went wrong. */
const char *run_job(job *given) {
    const char *wrong = NULL;
    current = given;
    counting = plain = convloom_litex_device();
    counting.write = write_and_count;
    csrw(mtvec, (uintptr_t)on_trap);
    csrw(mie, 1u << 11); /* External interrupts. */
    irq_setie(1);
    if (given->action == ACTION_OPEN) wrong = open_network(given);
    else if (given->action == ACTION_ATTACH) wrong = attach(given);
    else if (given->action == ACTION_CLOSE) convloom_network_close(given->network);
    else wrong = predict(given);
    irq_setie(0);
    return wrong;
}
