/* calls NET IMAGE OTHER: the library's promises, for a program on the RTL.
 *
 * The device is the one for AMD's bare-metal libraries, which are played here. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "convloom_xilinx.h"
#include "simulator/convloom_rtl.h"
#include "simulator/convloom_rtl_board.h"
#include "tools/ppm.h"
#include "xil_io.h"

#define BASE 0x40000000u
#define EXPECT(condition) \
    if (!(condition)) exit(fprintf(stderr, "line %d: %s\n", __LINE__, #condition) > 0)
#define WELL(call) EXPECT(!(wrong = (call)) || !puts(wrong))
#define REFUSED(call, cause) EXPECT((wrong = (call)) && strstr(wrong, cause))

void harness_inject_error(void *harness, uint64_t address);
int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, size_t),
                                              void (*)(const volatile void *));

static convloom_rtl rtl;
static const char *wrong;
static int in_simulator, allocations, spoils;
static char events[1000];

static void allocated(const volatile void *block, size_t bytes) { allocations += !in_simulator; }
static void freed(const volatile void *block) { allocations += !in_simulator; }

u32 Xil_In32(UINTPTR address) {
    u32 value;
    in_simulator = 1;
    if (address == BASE + CONVLOOM_REG_STATUS) rtl.device.idle(&rtl);
    value = rtl.device.read(&rtl, (uint32_t)(address - BASE));
    in_simulator = 0;
    return value;
}

void Xil_Out32(UINTPTR address, u32 value) {
    in_simulator = 1;
    if (address == BASE + CONVLOOM_REG_COMMAND && value == CONVLOOM_COMMAND_START) strcat(events, "s");
    if (address == BASE + CONVLOOM_REG_OUTPUT_ADDRESS_LOW && spoils-- > 0) harness_inject_error(rtl.harness, value);
    rtl.device.write(&rtl, (uint32_t)(address - BASE), value);
    in_simulator = 0;
}

void Xil_DCacheFlushRange(INTPTR start, u32 bytes) {
    strcat(events, "f");
    rtl.device.flush(&rtl, (void *)start, bytes);
}

void Xil_DCacheInvalidateRange(INTPTR start, u32 bytes) {
    strcat(events, "i");
    rtl.device.invalidate(&rtl, (void *)start, bytes);
}

/* A number that stands for all of a frame's results. */
static double digest(convloom_network *network, const convloom_results *results) {
    static int32_t pixels[200 * 200];
    convloom_tensor output;
    double sum = 0;
    memset(pixels, 0, sizeof pixels);
    for (uint32_t at = 0; at < results->count; ++at) {
        sum += results->found[at].score + results->found[at].xyxy[2];
        const int32_t width = results->found[at].window[2] - results->found[at].window[0];
        static uint8_t dense[200 * 200], given[200 * 200];
        WELL(convloom_mask(network, at, dense, 0));
        WELL(convloom_mask(network, at, given, width));
        if (memcmp(dense, given, sizeof dense)) WELL("a stride of 0 leaves a gap");
        if (width > 1 && !convloom_mask(network, at, given, width - 1)) WELL("a short stride passes");
        WELL(convloom_mask(network, at, (uint8_t *)pixels, 200));
    }
    if (results->kind == CONVLOOM_CLASSES) WELL(convloom_classes(network, pixels));
    for (size_t at = 0; at < sizeof pixels / sizeof *pixels; ++at) sum += (double)pixels[at] * (at % 7);
    WELL(convloom_output(network, 0, &output));
    return sum + output.values[output.count / 2];
}

static void refuse_bad_calls(convloom_network *network, convloom_image image) {
    const convloom_limits percent = {25, -1, 0};
    convloom_results results;
    convloom_tensor output;
    REFUSED(convloom_collect(network, NULL, &results), "no frame");
    REFUSED(convloom_output(network, 9, &output), "no such output");
    REFUSED(convloom_predict(network, &image, &percent, &results), "from 0 to 1");
    image.stride_bytes = 3 * image.width - 1;
    REFUSED(convloom_submit(network, &image), "stride");
    image = (convloom_image){image.pixels, 3, 2, 0, CONVLOOM_YUYV};
    REFUSED(convloom_submit(network, &image), "even width");
    image.width = 16386;
    REFUSED(convloom_submit(network, &image), "max_side");
    image.width = 0;
    REFUSED(convloom_submit(network, &image), "empty");
}

int main(int count, char **words) {
    static uint8_t data[1 << 20];
    const convloom_device device = convloom_xilinx_device(BASE);
    convloom_rtl_settings settings = CONVLOOM_RTL_SETTINGS;
    FILE *file = fopen(words[1], "rb");
    convloom_network *network;
    convloom_image images[2];
    convloom_results results;
    double alone[2];
    EXPECT(fread(data + 1, 1, sizeof data - 1, file) && !fclose(file));
    WELL(ppm_read(words[2], images));
    WELL(ppm_read(words[3], images + 1));
    WELL(convloom_network_open_memory(&network, data + 1, sizeof data - 1, NULL));
    REFUSED(convloom_submit(network, images), "convloom_attach first");
    settings.stalls = 1;
    WELL(convloom_rtl_open(&rtl, &settings, convloom_network_about(network)->memory_bytes));
    __sanitizer_install_malloc_and_free_hooks(allocated, freed);
    REFUSED(convloom_attach(network, &device, rtl.memory, rtl.address, rtl.bytes - 1), "kB of contiguous");
    REFUSED(convloom_attach(network, &device, rtl.memory, rtl.address + 8, rtl.bytes), "multiple of 4096");
    WELL(convloom_attach(network, &device, rtl.memory, rtl.address, rtl.bytes));
    refuse_bad_calls(network, images[0]);
    for (int at = 0; at < 2; ++at) {
        WELL(convloom_predict(network, images + at, NULL, &results));
        alone[at] = digest(network, &results);
    }
    EXPECT(alone[0] != alone[1] && results.cycles);

    *events = '\0';
    WELL(convloom_submit(network, images));
    for (int frame = 0; frame < 3; ++frame) {
        strcat(events, " ");
        WELL(convloom_submit(network, images + (frame + 1) % 2));
        REFUSED(convloom_submit(network, images), "collect one first");
        strcat(events, ",");
        WELL(convloom_collect(network, NULL, &results));
        EXPECT(digest(network, &results) == alone[frame % 2]);
    }
    strcpy((char *)data, events);
    REFUSED(convloom_predict(network, images, NULL, &results), "collect the frames");
    WELL(convloom_collect(network, NULL, &results));

    /* A frame that fails takes no other with it. */
    spoils = 1;
    WELL(convloom_submit(network, images));
    WELL(convloom_submit(network, images + 1));
    REFUSED(convloom_collect(network, NULL, &results), "bus error, in layer 'node");
    WELL(convloom_collect(network, NULL, &results));
    EXPECT(digest(network, &results) == alone[1] && !convloom_rtl_violation(&rtl));

    WELL(convloom_submit(network, images));
    EXPECT(allocations == 0);
    convloom_network_close(network);
    EXPECT(allocations > 0 && !Xil_In32(BASE + CONVLOOM_REG_STATUS));
    convloom_rtl_close(&rtl);
    ppm_free(images);
    ppm_free(images + 1);
    return puts((char *)data) < 0;
}
