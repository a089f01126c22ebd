#include "reader.h"

#include <stdlib.h>
#include <string.h>

#define MAGIC_BYTES (sizeof LOOM_MAGIC - 1)
#define ALIGNMENT_BYTES 64u
#define LARGEST_BLOCK_BYTES (SIZE_MAX / 2)

uint32_t loom_checksum(const uint8_t *data, size_t bytes) {
    uint32_t table[256], sum = 0xffffffffu;
    for (uint32_t byte = 0; byte < 256; ++byte) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; ++bit) {
            table[byte] = table[byte] >> 1 ^ (table[byte] & 1) * 0xedb88320u;
        }
    }
    while (bytes--) sum = table[(sum ^ *data++) & 255] ^ sum >> 8;
    return ~sum;
}

static const char *check_header(loom_reader *reader) {
    const uint32_t *header, one = 1;
    const size_t checked = MAGIC_BYTES + 8;
    if (!*(const uint8_t *)&one) return "the runtime needs a little-endian processor";
    if (reader->bytes < LOOM_HEADER_BYTES || memcmp(reader->data, LOOM_MAGIC, MAGIC_BYTES)) {
        return "this is no .network file: convloom export writes one";
    }
    header = (const uint32_t *)(const void *)(reader->data + MAGIC_BYTES);
    if (header[0] != LOOM_VERSION) {
        return "the network is for another version of this library: export it again";
    }
    if (reader->bytes < header[2]) return "the network is cut short: copy it again";
    /* Memory may be longer than what it holds, as a flash partition is. */
    reader->bytes = header[2];
    if (reader->bytes < LOOM_HEADER_BYTES + LOOM_SPARE_BYTES ||
        (!reader->is_intact &&
         header[1] != loom_checksum(reader->data + checked, reader->bytes - checked)) ||
        header[3] > (reader->bytes - LOOM_HEADER_BYTES) / 4) {
        return "the network is damaged, as its checksum shows: copy it again, as a binary file";
    }
    reader->next = header + 4;
    reader->end = reader->next + header[3];
    return NULL;
}

void loom_start_reading(loom_reader *reader, const void *data, size_t bytes) {
    reader->data = data;
    reader->bytes = data ? bytes : 0;
    if (reader->bytes && (uintptr_t)data % 8) {
        uint8_t *copy = loom_allocate(reader, bytes, 1);
        if (copy) reader->data = memcpy(copy, data, bytes);
    }
    if (!reader->wrong) reader->wrong = check_header(reader);
}

int loom_require(loom_reader *reader, int condition) {
    if (!condition && !reader->wrong) {
        reader->wrong = "the network is damaged, since its records do not agree: export it again";
    }
    return !reader->wrong;
}

uint32_t loom_word(loom_reader *reader) {
    return loom_require(reader, reader->next != reader->end) ? *reader->next++ : 0;
}

uint32_t loom_below(loom_reader *reader, uint64_t limit) {
    const uint32_t word = loom_word(reader);
    return loom_require(reader, word < limit) ? word : 0;
}

double loom_real(loom_reader *reader) {
    uint32_t words[2];
    double value;
    words[0] = loom_word(reader);
    words[1] = loom_word(reader);
    memcpy(&value, words, sizeof value);
    return value;
}

const void *loom_array(loom_reader *reader, size_t item_bytes, uint32_t *count) {
    const uint64_t offset = loom_word(reader), bytes = loom_word(reader);
    const int inside = offset + bytes + LOOM_SPARE_BYTES <= reader->bytes;
    *count = 0;
    if (!loom_require(reader, inside && offset % 8 == 0 && bytes % item_bytes == 0)) return NULL;
    *count = (uint32_t)(bytes / item_bytes);
    return reader->data + offset;
}

const void *loom_array_of(loom_reader *reader, size_t item_bytes, uint64_t count) {
    uint32_t found;
    const void *array = loom_array(reader, item_bytes, &found);
    return loom_require(reader, found == count) ? array : NULL;
}

const uint32_t *loom_indices(loom_reader *reader, uint64_t limit, uint32_t *count) {
    const uint32_t *indices = loom_array(reader, sizeof *indices, count);
    for (uint32_t at = 0; at < *count; ++at) loom_require(reader, indices[at] < limit);
    return indices;
}

const char *loom_text(loom_reader *reader) {
    uint32_t bytes;
    const char *text = loom_array(reader, 1, &bytes);
    return loom_require(reader, bytes && !text[bytes - 1]) ? text : "";
}

void *loom_list(loom_reader *reader, size_t item_bytes, uint32_t *count) {
    void *items;
    *count = loom_word(reader);
    if (!reader->wrong) loom_require(reader, *count <= (size_t)(reader->end - reader->next));
    items = loom_allocate(reader, *count, item_bytes);
    if (!items) *count = 0;
    return items;
}

/* Each block starts with the address of the one before it. */
void *loom_allocate(loom_reader *reader, uint64_t count, size_t item_bytes) {
    const size_t more = sizeof(void *) + ALIGNMENT_BYTES + LOOM_SPARE_BYTES;
    void **block = NULL;
    uint8_t *start;
    if (reader->wrong) return NULL;
    if (count <= LARGEST_BLOCK_BYTES / item_bytes) {
        block = calloc((size_t)count * item_bytes + more, 1);
    }
    if (!block) {
        reader->wrong = "there is not enough memory for the network";
        return NULL;
    }
    *block = reader->blocks;
    reader->blocks = block;
    start = (uint8_t *)(block + 1);
    return start + (ALIGNMENT_BYTES - (uintptr_t)start % ALIGNMENT_BYTES) % ALIGNMENT_BYTES;
}

void loom_free_all(loom_reader *reader) {
    void **block = reader->blocks; /* The reader may lie in one of them. */
    while (block) {
        void **before = *block;
        free(block);
        block = before;
    }
}
