/* Resizes each case of one file, and writes the pixels and the placements to another. A case is a
 * loom_preprocess, the image's width, height, stride and format, and its bytes. */
#include <stdio.h>
#include <stdlib.h>

#include "runtime/resize.h"

#ifdef __linux__
#include <sys/mman.h>

/* Memory whose last byte is the last that can be read, as a camera's buffer may be. */
static void *at_the_edge(size_t bytes) {
    const size_t whole = (bytes + 65535) / 65536 * 65536;
    uint8_t *start = mmap(NULL, whole + 65536, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(start + whole, 65536, PROT_NONE);
    return start + whole - bytes;
}
#else
#define at_the_edge malloc
#endif

int main(int count, char **words) {
    FILE *cases = fopen(words[1], "rb"), *results = fopen(words[2], "wb");
    loom_preprocess steps;
    uint32_t sizes[5];
    while (fread(&steps, sizeof steps, 1, cases) && fread(sizes, sizeof sizes, 1, cases)) {
        const size_t bytes = steps.size[0] * steps.size[1] * (steps.colours == LOOM_GREY ? 1 : 3);
        void *source = at_the_edge(sizes[4]), *pixels = at_the_edge(bytes);
        void *scratch = at_the_edge((loom_resize_bytes(&steps, sizes[0]) + 7) / 8 * 8);
        const convloom_image image = {source, sizes[0], sizes[1], sizes[2], sizes[3]};
        loom_placement placement;
        if (!fread(source, sizes[4], 1, cases)) return 1;
        loom_resize(&steps, &image, scratch, pixels, &placement);
        fwrite(&placement, sizeof placement, 1, results);
        fwrite(pixels, bytes, 1, results);
    }
    return fclose(cases) || fclose(results);
}
