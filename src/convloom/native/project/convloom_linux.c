#define _DEFAULT_SOURCE
#include "convloom_linux.h"

/* Elsewhere this file is empty, so that firmware may compile the whole folder. */
#ifdef __linux__

#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __ARM_NEON
#include <arm_neon.h>
#endif

#define FPGA_MANAGER "/sys/class/fpga_manager/fpga0"
#define REGISTER_BYTES 4096
#define WAIT_MILLISECONDS 20
#define POLL_MICROSECONDS 200
#define TEXT_BYTES 128

/* The first line of a file in a folder of sysfs, or an empty text. */
static char *attribute(char text[TEXT_BYTES], const char *folder, const char *name) {
    char path[2 * TEXT_BYTES];
    FILE *file;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    text[0] = '\0';
    if ((file = fopen(path, "re"))) {
        if (fgets(text, TEXT_BYTES, file)) text[strcspn(text, "@\n")] = '\0';
        fclose(file);
    }
    return text;
}

/* Opens the UIO device of that name, and tells where its memory lies. Returns -1 if it cannot. */
static int open_uio(const char *name, uint64_t *address, size_t *bytes) {
    char text[TEXT_BYTES];
    glob_t found;
    int descriptor = -1;
    if (glob("/sys/class/uio/uio*", 0, NULL, &found)) return -1;
    for (size_t index = 0; index < found.gl_pathc && descriptor < 0; ++index) {
        const char *folder = found.gl_pathv[index];
        if (strcmp(attribute(text, folder, "name"), name)) continue;
        *address = strtoull(attribute(text, folder, "maps/map0/addr"), NULL, 16);
        *bytes = strtoul(attribute(text, folder, "maps/map0/size"), NULL, 16);
        snprintf(text, sizeof text, "/dev%s", strrchr(folder, '/'));
        descriptor = open(text, O_RDWR | O_CLOEXEC);
    }
    globfree(&found);
    return descriptor;
}

/* UIO maps whatever the device tree names, even memory that the kernel is using. */
static int is_reserved(uint64_t address, size_t bytes) {
    char line[TEXT_BYTES];
    uint64_t first, last;
    int shown = 0, used = 0;
    FILE *file = fopen("/proc/iomem", "re");
    if (!file) return 0;
    while (fgets(line, sizeof line, file)) {
        if (!strstr(line, ": System RAM")) continue;
        if (sscanf(line, "%" SCNx64 "-%" SCNx64, &first, &last) != 2) continue;
        shown |= last != 0; /* All but root see zeros. */
        used |= first < address + bytes && address <= last;
    }
    fclose(file);
    return shown && !used;
}

static void *map(int descriptor, size_t bytes) {
    const int flags = descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, descriptor, 0);
    return start == MAP_FAILED ? NULL : start;
}

static uint32_t read_register(void *context, uint32_t offset_bytes) {
    return ((convloom_linux *)context)->registers[offset_bytes / 4];
}

static void write_register(void *context, uint32_t offset_bytes, uint32_t value) {
    ((convloom_linux *)context)->registers[offset_bytes / 4] = value;
}

/* UIO's mapping is uncached, and an unaligned access to it faults. So `memory` is ordinary memory,
 * and the driver's whole pages are copied between the two, in aligned words. */
static volatile uint64_t *in_dram(const convloom_linux *board, const void *data) {
    return board->dram + ((const uint64_t *)data - (const uint64_t *)board->memory);
}

/* In the widest words that the processor has, since each uncached access waits for DRAM. */
static void copy(volatile uint64_t *to, const volatile uint64_t *from, size_t bytes) {
#ifdef __ARM_NEON
    typedef uint64x2_t word;
#else
    typedef uint64_t word;
#endif
    volatile word *target = (volatile word *)to;
    const volatile word *source = (const volatile word *)from;
    for (size_t left = bytes / sizeof(word) / 4; left; --left, target += 4, source += 4) {
        const word a = source[0], b = source[1], c = source[2], d = source[3];
        target[0] = a, target[1] = b, target[2] = c, target[3] = d;
    }
}

static void flush(void *context, void *data, size_t bytes) {
    copy(in_dram(context, data), data, bytes);
}

static void invalidate(void *context, void *data, size_t bytes) {
    copy(data, in_dram(context, data), bytes);
}

/* The kernel masks the interrupt each time it fires. It is a level, so none is missed. */
static void idle(void *context) {
    struct pollfd watch = {((convloom_linux *)context)->uio, POLLIN, 0};
    uint32_t word = 1;
    if (write(watch.fd, &word, sizeof word) < 0 || /* The device tree gives it no interrupt. */
        (poll(&watch, 1, WAIT_MILLISECONDS) > 0 && read(watch.fd, &word, sizeof word) < 0)) {
        usleep(POLL_MICROSECONDS);
    }
}

static const char *open_registers(convloom_linux *board) {
    char text[TEXT_BYTES];
    uint64_t address;
    size_t bytes;
    board->uio = open_uio("convloom", &address, &bytes);
    if (board->uio < 0) return "cannot open the accelerator: run linux/load.sh, and run as root";
    /* The same lock as Python's sessions take. */
    board->lock = open(FPGA_MANAGER, O_RDONLY | O_CLOEXEC);
    if (flock(board->lock < 0 ? board->uio : board->lock, LOCK_EX | LOCK_NB)) {
        return "another process is using the accelerator";
    }
    if (board->lock >= 0 && strcmp(attribute(text, FPGA_MANAGER, "state"), "operating")) {
        return "the FPGA holds no design: run linux/load.sh";
    }
    board->registers = map(board->uio, REGISTER_BYTES);
    return board->registers ? NULL : "cannot map the registers: check the device tree";
}

static const char *open_memory(convloom_linux *board) {
    const int region = open_uio("convloom-memory", &board->address, &board->bytes);
    if (region >= 0) {
        if (is_reserved(board->address, board->bytes)) board->dram = map(region, board->bytes);
        close(region);
    }
    if (!board->dram) return "no memory is reserved: boot with convloom-memory.dtso; run as root";
    board->memory = map(-1, board->bytes);
    return board->memory ? NULL : "out of memory";
}

static void release(convloom_linux *board) {
    if (board->memory) munmap(board->memory, board->bytes);
    if (board->dram) munmap((void *)board->dram, board->bytes);
    if (board->registers) munmap((void *)board->registers, REGISTER_BYTES);
    if (board->uio >= 0) close(board->uio);
    if (board->lock >= 0) close(board->lock);
    *board = (convloom_linux){.uio = -1, .lock = -1};
}

const char *convloom_linux_open(convloom_linux *board) {
    const char *wrong;
    *board = (convloom_linux){.uio = -1, .lock = -1};
    if ((wrong = open_registers(board)) || (wrong = open_memory(board))) {
        release(board);
        return wrong;
    }
    board->device =
        (convloom_device){board, read_register, write_register, flush, invalidate, idle};
    return NULL;
}

void convloom_linux_close(convloom_linux *board) {
    if (board->registers && read_register(board, CONVLOOM_REG_IDENTITY) == CONVLOOM_IDENTITY) {
        write_register(board, CONVLOOM_REG_COMMAND, CONVLOOM_COMMAND_ABORT);
    }
    release(board);
}

#endif
