/* A convloom_device for a LiteX SoC that has the core of convloom.soc.add_convloom. */
#ifndef CONVLOOM_LITEX_H
#define CONVLOOM_LITEX_H

#include "convloom.h"

#ifdef __cplusplus
extern "C" {
#endif

/* It needs LiteX's generated headers and libbase. While the processor's interrupts are enabled, it
 * waits for the accelerator's, and otherwise it polls. Any part of main_ram that starts at a
 * multiple of 4096 serves as the memory. */
convloom_device convloom_litex_device(void);

#ifdef __cplusplus
}
#endif

#endif
