/* convloom-run: runs a network on images, and prints what `convloom run --json` would. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "convloom_default.h" /* CMake writes it. */
#include "json.h"
#include "ppm.h"

#ifdef CONVLOOM_RTL
#include "simulator/convloom_rtl.h"
#include "simulator/convloom_rtl_board.h"
static convloom_rtl rtl;
#endif

#define USAGE                                                                           \
    "convloom-run IMAGE.ppm... [--threshold T] [--nms IOU] [--top N] [--network FILE] " \
    "[--threads N] [--rtl]"
#define MOST_COUNT 4e9

static convloom_network *network;
static convloom_image *pictures;

static void close_all(void) {
    convloom_network_close(network);
#ifdef CONVLOOM_RTL
    convloom_rtl_close(&rtl);
#endif
}

static void check(const char *subject, const char *wrong) {
    if (!wrong) return;
    fprintf(stderr, "error: %s: %s\n", subject, wrong);
    exit(2);
}

static double number(const char *flag, const char *text, int is_count) {
    char *end;
    const double value = strtod(text, &end);
    const int valid = is_count ? value >= 1 && value <= MOST_COUNT && value == (uint32_t)value
                               : value >= 0 && value <= 1;
    if (end == text || *end || !valid) {
        check(flag, is_count ? "it is a whole number from 1 up" : "it is a fraction from 0 to 1");
    }
    return value;
}

/* Returns the back end's name. */
static const char *attach(int simulates) {
    const convloom_about *about = convloom_network_about(network);
    if (simulates) {
#ifdef CONVLOOM_RTL
        const convloom_rtl_settings settings = CONVLOOM_RTL_SETTINGS;
        check("--rtl", convloom_rtl_open(&rtl, &settings, about->memory_bytes + 1));
        check("--rtl", convloom_attach(network, &rtl.device, rtl.memory, rtl.address, rtl.bytes));
        return "rtl";
#else
        check("--rtl", "this folder has no simulator: export the program with --rtl");
#endif
    }
    if (!about->board) return "cpu";
    check(about->board, convloom_attach_linux(network));
    return "board";
}

static void submit(const char *path, convloom_image *image) {
    const char *wrong;
    if (!image->pixels) check(path, ppm_read(path, image));
    wrong = convloom_submit(network, image);
    ppm_free(image);
    check(path, wrong);
}

int main(int count, char **words) {
    convloom_limits limits = CONVLOOM_DEFAULT_LIMITS;
    convloom_options options = {0, 0, 0};
    const char *path = CONVLOOM_DEFAULT_NETWORK, *backend;
    int images = 0, simulates = 0;
    for (int at = 1; at < count; ++at) {
        char *const word = words[at], *value = strchr(word, '=');
        if (!strcmp(word, "--help") || !strcmp(word, "-h")) {
            return puts("Usage: " USAGE) < 0;
        } else if (strncmp(word, "--", 2)) {
            words[images++] = word;
        } else if (!strcmp(word, "--rtl")) {
            simulates = 1;
        } else {
            if (value) *value++ = '\0';
            else if (!(value = words[++at])) check(word, "it needs a value, or is unknown: " USAGE);
            if (!strcmp(word, "--threshold")) limits.threshold = number(word, value, 0);
            else if (!strcmp(word, "--nms")) limits.nms = number(word, value, 0);
            else if (!strcmp(word, "--top"))
                options.max_results = limits.top = (uint32_t)number(word, value, 1);
            else if (!strcmp(word, "--threads")) options.threads = (uint32_t)number(word, value, 1);
            else if (!strcmp(word, "--network")) path = value;
            else check(word, "there is no such flag: " USAGE);
        }
    }
    if (!images) check("name an image", USAGE);
    if (!(pictures = calloc((size_t)images, sizeof *pictures))) check(words[0], "out of memory");
    /* A bad image is found before anything is printed. */
    for (int at = 0; at < images; ++at) {
        convloom_image *const image = pictures + at;
        int is_pipe;
        check(words[at], ppm_read_any(words[at], image, &is_pipe));
        if (image->width > options.max_side) options.max_side = image->width;
        if (image->height > options.max_side) options.max_side = image->height;
        if (!is_pipe) ppm_free(image);
    }
    check(path, convloom_network_open(&network, path, &options));
    atexit(close_all);
    backend = attach(simulates);
    submit(words[0], pictures);
    for (int at = 0; at < images; ++at) {
        convloom_results results;
        if (at + 1 < images) submit(words[at + 1], pictures + at + 1);
        check(words[at], convloom_collect(network, &limits, &results));
        printf(at ? ", {\"input\": " : "{\"backend\": \"%s\", \"results\": [{\"input\": ", backend);
        json_text(words[at]);
        check(words[at], json_results(network, &results));
        if (results.cycles) printf(", \"cycles\": %.0f", (double)results.cycles);
        putchar('}');
    }
    check("standard output", puts("]}") < 0 || fflush(stdout) ? "it cannot be written" : NULL);
    return 0;
}
