/* A convloom_device for AMD's bare-metal libraries: the standalone BSP of Vitis, or FreeRTOS. */
#ifndef CONVLOOM_XILINX_H
#define CONVLOOM_XILINX_H

#include "convloom.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `registers` is the accelerator's base address in xparameters.h. The device polls: to sleep
 * instead, set its `idle`. Any array that starts at a multiple of 4096 serves as the memory, since
 * addresses are physical. */
convloom_device convloom_xilinx_device(uintptr_t registers);

#ifdef __cplusplus
}
#endif

#endif
