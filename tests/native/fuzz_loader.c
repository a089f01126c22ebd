/* Opens damaged networks whose checksums are right, and runs a frame of each that opens.
 *
 *     fuzz_loader ROUNDS NET...
 *
 * With -DLIBFUZZER it has no main, and links with libFuzzer instead. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "convloom.h"
#include "convloom_network.h"
#include "runtime/reader.h"

#define WIDTH 22
#define HEIGHT 14

static unsigned long opened;
static uint32_t registers[1024];

static uint32_t read_register(void *context, uint32_t offset) { return registers[offset / 4]; }
static void write_register(void *context, uint32_t offset, uint32_t value) {}

/* An accelerator that ends each frame at once, and leaves noise. */
static void invalidate(void *context, void *data, size_t bytes) {
    while (bytes--) ((uint8_t *)data)[bytes] = (uint8_t)(bytes * 2654435761u >> 11);
}

static void run(convloom_network *network) {
    static uint8_t pixels[3 * WIDTH * HEIGHT], mask[WIDTH * HEIGHT];
    static int32_t classes[WIDTH * HEIGHT];
    const convloom_device device = {NULL, read_register, write_register, NULL, invalidate, NULL};
    const convloom_image image = {pixels, WIDTH, HEIGHT, 0, CONVLOOM_RGB};
    const convloom_about *about = convloom_network_about(network);
    void *memory = malloc(about->memory_bytes);
    convloom_results results;
    convloom_tensor output;
    volatile double sum = 0;
    invalidate(NULL, pixels, sizeof pixels);
    convloom_attach(network, &device, memory, 0, about->memory_bytes);
    convloom_predict(network, &image, NULL, &results);
    for (uint32_t at = 0; at < results.count; ++at) {
        const convloom_found *each = results.found + at;
        sum += strlen(each->label) + (each->corners ? each->corners[7] : 0);
        if (results.keypoint_count) sum += each->keypoints[3 * results.keypoint_count - 1];
        convloom_mask(network, at, mask, WIDTH);
    }
    if (results.text) sum += strlen(results.text);
    convloom_classes(network, classes);
    for (uint32_t at = 0; !convloom_output(network, at, &output); ++at) {
        if (output.count) sum += output.values[output.count - 1] + strlen(output.name);
    }
    convloom_network_close(network);
    free(memory);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    uint32_t *words = memcpy(malloc(bytes + 1), data, bytes);
    convloom_network *network;
    const char *wrong;
    if (bytes > LOOM_HEADER_BYTES) words[5] = loom_checksum((uint8_t *)(words + 6), bytes - 24);
    wrong = convloom_network_open_memory(&network, words, bytes, NULL);
    if (!wrong == !network || (wrong && !*wrong)) abort();
    if (network) run(network), ++opened;
    free(words);
    return 0;
}

#ifndef LIBFUZZER
static uint32_t below(size_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((state >> 32) % limit);
}

/* Most changes go to the records, and give a word a value that lies near a limit. */
static void mutate(uint32_t *words, size_t count, size_t records) {
    static const uint32_t edges[] = {0, 1, 2, 3, 8, 255, 1 << 16, 1 << 27, INT32_MAX, 1u << 31, 0x7ff80000, UINT32_MAX};
    const size_t at = 6 + below(below(4) ? records + 2 : count - 6);
    switch (below(5)) {
    case 0: words[at] = edges[below(sizeof edges / sizeof *edges)]; break;
    case 1: words[at] += below(9) - 4; break;
    case 2: words[at] += 8 * (below(33) - 16); break;
    case 3: words[at] ^= 1u << below(32); break;
    default: words[at] = words[8 + below(records)];
    }
}

int main(int count, char **names) {
    static uint32_t original[1 << 18], changed[1 << 18];
    FILE *file = fopen("registers", "rb");
    if (!fread(registers, 4, 1024, file) || fclose(file)) return 1;
    for (int index = 2; index < count; ++index) {
        const size_t bytes = fread(original, 1, sizeof original, file = fopen(names[index], "rb"));
        fclose(file);
        for (int round = atoi(names[1]); round--;) {
            memcpy(changed, original, bytes);
            for (uint32_t changes = below(3) ? 1 : 4; changes--;) mutate(changed, bytes / 4, original[7]);
            LLVMFuzzerTestOneInput((uint8_t *)changed, bytes);
        }
    }
    return printf("%lu\n", opened) < 0;
}
#endif
