/* Standard output, on the UART. */
#include <generated/csr.h>
#include <stdio.h>

static int put(char letter, FILE *file) {
    if (letter == '\n') put('\r', file);
    while (uart_txfull_read()) continue;
    uart_rxtx_write((uint8_t)letter);
    return 0;
}

static FILE console = FDEV_SETUP_STREAM(put, NULL, NULL, _FDEV_SETUP_WRITE);
FILE *const stdout = &console;
