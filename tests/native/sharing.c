/* sharing FIRST SECOND IMAGE: two networks on one accelerator, from two threads. Prints a sum of
 * each one's boxes. The RTL takes the place of convloom_linux.c. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "convloom_linux.h"
#include "simulator/convloom_rtl.h"
#include "simulator/convloom_rtl_board.h"
#include "tools/ppm.h"

#define HOLDS(condition) (void)((condition) || (fprintf(stderr, "%s\n", #condition), exit(1), 0))
#define SAYS(call, text) HOLDS((wrong = (call)) && strstr(wrong, text))

static convloom_rtl rtl;
static convloom_image image;
static convloom_network *networks[3];
static double sums[2];
static size_t reserved_bytes;
static int is_open;

const char *convloom_linux_open(convloom_linux *board) {
    const convloom_rtl_settings settings = CONVLOOM_RTL_SETTINGS;
    HOLDS(!is_open++ && !convloom_rtl_open(&rtl, &settings, reserved_bytes));
    *board = (convloom_linux){
        .device = rtl.device, .memory = rtl.memory, .address = rtl.address, .bytes = reserved_bytes};
    return NULL;
}

void convloom_linux_close(convloom_linux *board) {
    HOLDS(is_open--);
    convloom_rtl_close(&rtl);
}

static void *run_frames(void *index) {
    for (int frame = 0; frame < 3; ++frame) {
        convloom_results results;
        double sum = 0;
        HOLDS(!convloom_predict(networks[(size_t)index], &image, NULL, &results));
        for (uint32_t at = 0; at < results.count; ++at) {
            sum += results.found[at].score + results.found[at].xyxy[2];
        }
        HOLDS(!frame || sum == sums[(size_t)index]);
        sums[(size_t)index] = sum;
    }
    return NULL;
}

int main(int count, char **words) {
    convloom_results results;
    pthread_t other;
    const char *wrong;
    HOLDS(!ppm_read(words[3], &image));
    for (int at = 0; at < 3; ++at) {
        HOLDS(!convloom_network_open(networks + at, words[1 + at % 2], NULL));
        if (at) reserved_bytes += convloom_network_about(networks[at])->memory_bytes;
    }
    HOLDS(!convloom_attach_linux(networks[2]) && !convloom_submit(networks[2], &image));
    SAYS(convloom_attach_linux(networks[1]), "collect that first");
    HOLDS(!convloom_collect(networks[2], NULL, &results) && !convloom_attach_linux(networks[1]));
    SAYS(convloom_attach_linux(networks[0]), "too little reserved memory");
    /* The first takes the memory that the third leaves. */
    convloom_network_close(networks[2]);
    HOLDS(!convloom_attach_linux(networks[0]) && !convloom_attach_linux(networks[0]));
    HOLDS(!pthread_create(&other, NULL, run_frames, (void *)1));
    run_frames(NULL);
    pthread_join(other, NULL);
    for (int at = 0; at < 2; ++at) convloom_network_close(networks[at]);
    HOLDS(!is_open);
    ppm_free(&image);
    return printf("%.9f %.9f\n", sums[0], sums[1]) < 0;
}
