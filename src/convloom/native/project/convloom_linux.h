/* A convloom_device for Linux: UIO for the registers and the interrupt, and for memory the region
 * that linux/convloom-memory.dtso reserves. It needs root. */
#ifndef CONVLOOM_LINUX_H
#define CONVLOOM_LINUX_H

#include "convloom.h"

#ifdef __cplusplus
extern "C" {
#endif

/* It must not move while it is open. */
typedef struct {
    convloom_device device;
    /* For convloom_load. Several segments take parts of it, of convloom_memory_bytes each. */
    void *memory;
    uint64_t address;
    size_t bytes;
    /* The rest is private. */
    volatile uint32_t *registers;
    volatile uint64_t *dram;
    int uio, lock;
} convloom_linux;

/* Finds the accelerator, and keeps other processes from it. Returns null, or what is wrong. */
const char *convloom_linux_open(convloom_linux *board);

/* Stops any frame that is running, and lets the accelerator go. */
void convloom_linux_close(convloom_linux *board);

#ifdef __cplusplus
}
#endif

#endif
