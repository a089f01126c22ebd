#include "convloom_litex.h"

/* Without LiteX's headers this file is empty, so that any project may compile it. */
#if !defined(CONVLOOM_LITEX) && defined(__has_include)
#if __has_include(<generated/csr.h>)
#define CONVLOOM_LITEX
#endif
#endif

#ifdef CONVLOOM_LITEX

#include <generated/csr.h>
#include <generated/mem.h>
#include <irq.h>
#include <system.h>

static uint32_t read_register(void *context, uint32_t offset_bytes) {
    return ((volatile uint32_t *)context)[offset_bytes / 4];
}

static void write_register(void *context, uint32_t offset_bytes, uint32_t value) {
    ((volatile uint32_t *)context)[offset_bytes / 4] = value;
}

/* The accelerator bypasses both caches, and neither can be told a range. The first flush makes the
 * second one's reads reach L2. */
static void empty_caches(void *context, void *data, size_t bytes) {
    (void)context, (void)data, (void)bytes;
    flush_cpu_dcache();
    flush_l2_cache();
}

#ifdef CONVLOOM_INTERRUPT
static volatile int has_ended;

/* The line stays high until the driver acknowledges the frame. */
static void on_interrupt(void) {
    convloom_ev_enable_write(0);
    has_ended = 1;
}

/* The loop stays in the processor's caches, and leaves the DRAM to the accelerator. */
static void await_interrupt(void *context) {
    (void)context;
    if (!irq_getie()) return;
    has_ended = 0;
    convloom_ev_enable_write(1);
    while (!has_ended) continue;
}
#endif

convloom_device convloom_litex_device(void) {
    convloom_device device = {(void *)CONVLOOM_BASE, read_register, write_register,
                              empty_caches,          empty_caches,  NULL};
#ifdef CONVLOOM_INTERRUPT
    convloom_ev_enable_write(0);
    irq_attach(CONVLOOM_INTERRUPT, on_interrupt);
    irq_setmask(irq_getmask() | 1u << CONVLOOM_INTERRUPT);
    device.idle = await_interrupt;
#endif
    return device;
}

#endif
