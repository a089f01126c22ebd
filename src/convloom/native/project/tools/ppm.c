#include "ppm.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_SIDE 1000000
#define MOST_PIXELS 250e6

/* The next number, and the one character after it. Gives -1 if there is none. */
static long number(FILE *file) {
    long value = -1;
    for (int next; (next = getc(file)) != EOF;) {
        if (next == '#') {
            while (next != EOF && next != '\n' && next != '\r') next = getc(file);
        }
        if (isdigit(next) && value <= LONGEST_SIDE)
            value = 10 * (value < 0 ? 0 : value) + next - '0';
        else if (!isspace(next)) return -1;
        else if (value >= 0) break;
    }
    return value;
}

static const char *read_values(FILE *file, int is_text, long most, int is_grey, uint8_t *values,
                               size_t count) {
    const int is_deep = is_grey && most > 255; /* Pillow keeps 16 bits of these alone. */
    const char *const cut = "the image is cut short";
    if (!is_text && most == 255) return fread(values, 1, count, file) == count ? NULL : cut;
    for (size_t at = 0; at < count; ++at) {
        long value = is_text ? number(file) : getc(file);
        if (!is_text && most > 255 && value >= 0) value = 256 * value + getc(file);
        if (value < 0 || (!is_text && feof(file))) return cut;
        if (value > most) return "a pixel is above the image's greatest value";
        value = (long)rint((double)value / (double)most * (is_deep ? 65535 : 255));
        values[at] = (uint8_t)(is_deep ? value >> 8 : value);
    }
    return NULL;
}

static const char *read_image(FILE *file, convloom_image *image) {
    const int letter = getc(file), kind = getc(file), is_grey = kind == '2' || kind == '5';
    const long width = number(file), height = number(file), most = number(file);
    const char *wrong;
    uint8_t *pixels;
    size_t count;
    if (ferror(file)) return strerror(errno);
    if (letter != 'P' || !(is_grey || kind == '3' || kind == '6')) {
        return "it is no PPM or PGM image: convert it, as by `ffmpeg -i IMAGE image.ppm`";
    }
    if (width < 1 || height < 1 || most < 1 || most > 65535) return "the image's header is damaged";
    if (width > LONGEST_SIDE || height > LONGEST_SIDE ||
        (double)width * (double)height > MOST_PIXELS) {
        return "the image has over 250 million pixels, or a side of over a million";
    }
    count = (size_t)width * (size_t)height;
    if (!(pixels = malloc(3 * count))) return "there is not enough memory for the image";
    *image = (convloom_image){pixels, (uint32_t)width, (uint32_t)height, 0, CONVLOOM_RGB};
    if ((wrong = read_values(file, kind < '5', most, is_grey, pixels, is_grey ? count : 3 * count)))
        return wrong;
    while (is_grey && count--) memset(pixels + 3 * count, pixels[count], 3);
    return NULL;
}

const char *ppm_read(const char *path, convloom_image *image) {
    int is_pipe;
    return ppm_read_any(path, image, &is_pipe);
}

const char *ppm_read_any(const char *path, convloom_image *image, int *is_pipe) {
    FILE *const file = fopen(path, "rb");
    const char *wrong;
    image->pixels = NULL;
    if (!file) return strerror(errno);
    *is_pipe = fseek(file, 0, SEEK_SET) != 0;
    if ((wrong = read_image(file, image))) ppm_free(image);
    fclose(file);
    return wrong;
}

void ppm_free(convloom_image *image) {
    free((void *)(uintptr_t)image->pixels);
    image->pixels = NULL;
}
