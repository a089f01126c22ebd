/* Streams frames through the native runtime and its Linux device, for an emulator to count.
 *
 *     host_frames NET.network REGISTERS FRAMES WIDTH HEIGHT FORMAT
 *
 * The accelerator's registers and DRAM are plain memory. FRAMES has each frame's pixels, and then
 * what the accelerator gives for them. Only what lies between the two marks is the host's work. */
#include "convloom_linux.c"
#include "convloom_network.h"

__attribute__((noipa)) void mark_start(void) {}
__attribute__((noipa)) void mark_stop(void) {}

static void check(const char *wrong) {
    if (wrong) puts(wrong), exit(1);
}

int main(int count, char **words) {
    static uint32_t registers[REGISTER_BYTES / 4];
    convloom_image image = {NULL, atoi(words[4]), atoi(words[5]), 0, atoi(words[6])};
    const size_t image_bytes = image.width * image.height * (image.format == CONVLOOM_YUYV ? 2 : 3);
    FILE *frames = fopen(words[3], "rb");
    convloom_linux board = {.registers = registers};
    convloom_network *network;
    convloom_results results;
    void *pixels = malloc(image_bytes);
    if (!fread(registers, 4, REGISTER_BYTES / 4, fopen(words[2], "rb"))) return 1;
    check(convloom_network_open(&network, words[1], NULL));
    board.bytes = convloom_network_about(network)->memory_bytes;
    board.memory = map(-1, board.bytes);
    board.dram = map(-1, board.bytes);
    board.device = (convloom_device){&board, read_register, write_register, flush, invalidate, idle};
    check(convloom_attach(network, &board.device, board.memory, 0, board.bytes));
    image.pixels = pixels;
    check(convloom_submit(network, &image));
    while (fread(pixels, 1, image_bytes, frames) == image_bytes) {
        void *output = (uint8_t *)board.dram + registers[CONVLOOM_REG_OUTPUT_ADDRESS_LOW / 4];
        if (!fread(output, registers[CONVLOOM_REG_OUTPUT_BYTES / 4], 1, frames)) return 1;
        mark_start();
        check(convloom_submit(network, &image));
        check(convloom_collect(network, NULL, &results));
        mark_stop();
        printf("%u\n", results.count);
    }
    return 0;
}
