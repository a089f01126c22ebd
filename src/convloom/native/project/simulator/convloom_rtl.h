/* A convloom_device for tests: the accelerator's RTL against the memory model. Link with the
 * libconvloom_rtl.so that `convloom export --rtl` writes. */
#ifndef CONVLOOM_RTL_H
#define CONVLOOM_RTL_H

#include "../convloom.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The board's memory. convloom_rtl_board.h has it as CONVLOOM_RTL_SETTINGS. */
typedef struct {
    uint32_t port_bytes, latency_cycles, block_bytes;
    uint32_t stalls; /* Whether the buses stall at random. */
    double bytes_per_cycle;
    uint64_t seed;
} convloom_rtl_settings;

/* It must not move while it is open. */
typedef struct {
    convloom_device device;
    /* For convloom_attach. As behind a cache, the accelerator sees only what is flushed. */
    void *memory;
    uint64_t address;
    size_t bytes;
    /* The rest is private. */
    void *harness;
    uint8_t *dram;
} convloom_rtl;

/* Returns null, or what is wrong. */
const char *convloom_rtl_open(convloom_rtl *rtl, const convloom_rtl_settings *settings,
                              size_t bytes);

/* The rule of the bus that the accelerator has broken, or null. Frames then fail as bus errors. */
const char *convloom_rtl_violation(const convloom_rtl *rtl);

void convloom_rtl_close(convloom_rtl *rtl);

#ifdef __cplusplus
}
#endif

#endif
