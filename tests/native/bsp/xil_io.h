/* A mock of the standalone BSP's header, with the types that AMD's has. */
#include <stdint.h>

typedef uint32_t u32;
typedef uintptr_t UINTPTR;
typedef intptr_t INTPTR;

u32 Xil_In32(UINTPTR address);
void Xil_Out32(UINTPTR address, u32 value);
