#include "json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define NO_MEMORY "there is not enough memory for the results"

/* The code point that starts a text, which is moved past it. A stray byte gives Python's escape. */
static unsigned long code_point(const unsigned char **text) {
    const unsigned char *at = *text;
    const int more = *at < 0xc2 || *at > 0xf4 ? 0 : 1 + (*at >= 0xe0) + (*at >= 0xf0);
    unsigned long point = *at & (0x3fu >> more);
    int read = 0;
    while (read < more && at[read + 1] >> 6 == 2) point = point << 6 | (at[++read] & 0x3fu);
    if (more && read == more) {
        *text += 1 + more;
        return point;
    }
    return *(*text)++ + (*at < 128 ? 0ul : 0xdc00);
}

void json_text(const char *text) {
    const unsigned char *at = (const unsigned char *)text;
    putchar('"');
    while (*at) {
        const unsigned long point = code_point(&at);
        if (point > 0xffff)
            printf("\\u%04lx\\u%04lx", 0xd7c0 + (point >> 10), 0xdc00 + (point & 1023));
        else if (point < ' ' || point > '~') printf("\\u%04lx", point);
        else printf(point == '"' || point == '\\' ? "\\%c" : "%c", (int)point);
    }
    putchar('"');
}

/* Always with a point, so that it reads back as a float. */
static void real(double value) {
    if (!isfinite(value)) printf("null");
    else printf(value == floor(value) && fabs(value) < 1e15 ? "%.1f" : "%.17g", value);
}

static void row(const double *values, size_t count) {
    for (size_t at = 0; at < count; ++at) {
        printf(at ? ", " : "[");
        real(values[at]);
    }
    putchar(']');
}

static void rows(const char *key, const double *values, size_t count, size_t width) {
    printf(", \"%s\": [", key);
    for (size_t at = 0; at < count; ++at) {
        if (at) printf(", ");
        row(values + at * width, width);
    }
    putchar(']');
}

static const float *nested(const float *values, const uint32_t *shape, uint32_t rank) {
    if (!rank) {
        real(*values);
        return values + 1;
    }
    putchar('[');
    for (uint32_t at = 0; at < *shape; ++at) {
        if (at) printf(", ");
        values = nested(values, shape + 1, rank - 1);
    }
    putchar(']');
    return values;
}

/* COCO's run lengths, down one column after another. From the fourth on, a run is written as its
 * difference from the last one of its kind, in letters of five bits. */
static void mask(const uint8_t *inside, size_t height, size_t width) {
    long runs[3] = {0, 0, 0}, written = 0;
    printf(", \"mask\": {\"size\": [%lu, %lu], \"counts\": \"", (unsigned long)height,
           (unsigned long)width);
    for (size_t at = 0; at <= height * width; ++at, ++runs[0]) {
        long value = runs[0] - (written > 2 ? runs[2] : 0);
        if (at < height * width && inside[at % height * width + at / height] == written % 2)
            continue;
        for (int more = 1; more; value = (value - (value & 31)) / 32) {
            const int letter = '0' + (int)(value & 31) + 32 * (more = value < -16 || value >= 16);
            printf(letter == '\\' ? "\\%c" : "%c", letter);
        }
        runs[2] = runs[1];
        runs[1] = runs[0];
        runs[0] = 0;
        ++written;
    }
    printf("\"}");
}

static void label(int32_t index, const char *text) {
    printf("{\"index\": %ld, \"label\": ", (long)index);
    json_text(text);
}

static const char *found(convloom_network *network, const convloom_results *results) {
    printf(results->kind == CONVLOOM_BOXES ? ", \"boxes\": [" : ", \"labels\": [");
    for (uint32_t at = 0; at < results->count; ++at) {
        const convloom_found *each = results->found + at;
        if (at) printf(", ");
        label(each->index, each->label);
        printf(", \"score\": ");
        real(each->score);
        if (results->kind == CONVLOOM_BOXES) {
            printf(", \"xyxy\": ");
            row(each->xyxy, 4);
        }
        if (results->has_masks) {
            uint8_t *inside =
                calloc((size_t)results->height * results->width + results->width + 1, 1);
            if (!inside) return NO_MEMORY;
            convloom_mask(network, at,
                          inside + (size_t)each->window[1] * results->width + each->window[0],
                          results->width);
            mask(inside, results->height, results->width);
            free(inside);
        }
        if (each->keypoints) rows("keypoints", each->keypoints, results->keypoint_count, 3);
        if (each->corners) rows("corners", each->corners, 4, 2);
        putchar('}');
    }
    putchar(']');
    return NULL;
}

static const char *classes(convloom_network *network, const convloom_results *results) {
    const convloom_about *about = convloom_network_about(network);
    const size_t pixels = (size_t)results->height * results->width;
    int32_t *indices = calloc(pixels, sizeof *indices + 1);
    uint8_t *inside;
    const char *separator = "";
    if (!indices) return NO_MEMORY;
    inside = (uint8_t *)(indices + pixels);
    convloom_classes(network, indices);
    printf(", \"classes\": [");
    for (int32_t index = 0; index < (int32_t)about->class_count; ++index) {
        int any = 0;
        for (size_t at = 0; at < pixels; ++at) any |= inside[at] = indices[at] == index;
        if (!any) continue;
        printf("%s", separator);
        separator = ", ";
        label(index, about->labels[index]);
        mask(inside, results->height, results->width);
        putchar('}');
    }
    putchar(']');
    free(indices);
    return NULL;
}

static const char *outputs(convloom_network *network) {
    printf(", \"outputs\": {");
    for (uint32_t at = 0; at < convloom_network_about(network)->output_count; ++at) {
        convloom_tensor output;
        const char *wrong = convloom_output(network, at, &output);
        if (wrong) return wrong;
        if (at) printf(", ");
        json_text(output.name);
        printf(": ");
        nested(output.values, output.shape, output.rank);
    }
    putchar('}');
    return NULL;
}

const char *json_results(convloom_network *network, const convloom_results *results) {
    switch (results->kind) {
    case CONVLOOM_OUTPUTS: return outputs(network);
    case CONVLOOM_CLASSES: return classes(network, results);
    case CONVLOOM_TEXT:
        printf(", \"text\": ");
        json_text(results->text);
        return NULL;
    default: return found(network, results);
    }
}
