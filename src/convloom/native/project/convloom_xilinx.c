#include "convloom_xilinx.h"

/* Without the BSP this file is empty, so that any project may compile it. */
#if !defined(CONVLOOM_XILINX) && defined(__has_include)
#if __has_include("xil_cache.h")
#define CONVLOOM_XILINX
#endif
#endif

#ifdef CONVLOOM_XILINX

#include "xil_cache.h"
#include "xil_io.h"

static uint32_t read_register(void *context, uint32_t offset_bytes) {
    return Xil_In32((UINTPTR)context + offset_bytes);
}

static void write_register(void *context, uint32_t offset_bytes, uint32_t value) {
    Xil_Out32((UINTPTR)context + offset_bytes, value);
}

static void flush(void *context, void *data, size_t bytes) {
    (void)context;
    Xil_DCacheFlushRange((INTPTR)data, (u32)bytes);
}

static void invalidate(void *context, void *data, size_t bytes) {
    (void)context;
    Xil_DCacheInvalidateRange((INTPTR)data, (u32)bytes);
}

convloom_device convloom_xilinx_device(uintptr_t registers) {
    return (convloom_device){(void *)registers, read_register, write_register, flush,
                             invalidate,        NULL};
}

#endif
