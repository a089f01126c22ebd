/* A mock of the standalone BSP's header for the Cortex-A9. */
#include "xil_io.h"

void Xil_DCacheFlushRange(INTPTR start, u32 bytes);
void Xil_DCacheInvalidateRange(INTPTR start, u32 bytes);
