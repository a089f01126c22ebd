/* Runs an exported program through the C driver, on a device at the other end of stdin and stdout.
 * Its own memory is the cache: only a flush or an invalidation moves bytes to or from the DRAM. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net_program.h"

static uint8_t *memory;

static void send(uint32_t what, size_t first, size_t second, const void *data, size_t bytes) {
    const uint32_t head[] = {what, (uint32_t)first, (uint32_t)second, (uint32_t)bytes};
    fwrite(head, sizeof head, 1, stdout);
    if (bytes) fwrite(data, 1, bytes, stdout);
    fflush(stdout);
}

static void ask(uint32_t what, size_t first, void *answer, size_t bytes) {
    send(what, first, bytes, NULL, 0);
    if (fread(answer, 1, bytes, stdin) != bytes) exit(1);
}

static uint32_t read_register(void *context, uint32_t offset) {
    uint32_t value;
    (void)context;
    ask('r', offset, &value, sizeof value);
    return value;
}

static void write_register(void *context, uint32_t offset, uint32_t value) {
    (void)context;
    send('w', offset, value, NULL, 0);
}

static void flush(void *context, void *data, size_t bytes) {
    (void)context;
    send('f', (size_t)((uint8_t *)data - memory), 0, data, bytes);
}

static void invalidate(void *context, void *data, size_t bytes) {
    (void)context;
    ask('i', (size_t)((uint8_t *)data - memory), data, bytes);
}

static void idle(void *context) {
    (void)context;
    send('d', 0, 0, NULL, 0);
}

static void say(convloom_result result, uint32_t fault, const char *text) {
    send('s', result, fault, text, strlen(text));
}

static size_t count(const convloom_port *port) {
    return (size_t)port->channels * port->height * port->width;
}

static void frame(convloom_job *job, uint32_t polls) {
    const convloom_port *input = job->segment->inputs, *output = job->segment->outputs;
    float *x = malloc(count(input) * sizeof *x), *y = malloc(count(output) * sizeof *y);
    convloom_result result;
    ask('x', 0, x, count(input) * sizeof *x);
    convloom_set_input(job, 0, x);
    if (convloom_start(job) != CONVLOOM_OK || convloom_start(job) != CONVLOOM_BUSY) exit(1);
    result = convloom_wait(job, polls);
    say(result, job->fault, job->fault_layer);
    if (result == CONVLOOM_OK) {
        convloom_get_output(job, 0, y);
        send('y', 0, 0, y, count(output) * sizeof *y);
    }
    if (result == CONVLOOM_OK && net_program.linear_count) {
        float *z = malloc(net_program.linears->outputs * sizeof *z);
        convloom_apply_linear(net_program.linears, y, z);
        send('y', 0, 0, z, net_program.linears->outputs * sizeof *z);
        free(z);
    }
    free(x);
    free(y);
}

/* The arguments are the segment, the physical address, and each frame's limit of polls. */
int main(int argc, char **argv) {
    const convloom_device device = {NULL, read_register, write_register, flush, invalidate, idle};
    const convloom_segment *segment = &net_program.segments[atoi(argv[1])];
    const size_t bytes = convloom_memory_bytes(segment);
    const char *differs = "";
    convloom_job job;
    convloom_result result = convloom_open(&device, &net_program, &differs);
    memory = calloc(bytes, 1);
    if (!segment->image) ask('b', 0, memory, segment->region_bytes[CONVLOOM_REGION_PROGRAM]);
    if (result == CONVLOOM_OK) {
        const uint64_t address = strtoull(argv[2], NULL, 10);
        if (convloom_load(&job, &device, segment, memory, address, bytes - 1) == CONVLOOM_OK) exit(1);
        result = convloom_load(&job, &device, segment, memory, address, bytes);
    }
    if (result != CONVLOOM_OK) say(result, 0, differs ? differs : "");
    for (int at = 3; result == CONVLOOM_OK && at < argc; ++at) frame(&job, (uint32_t)atoi(argv[at]));
    free(memory);
    return 0;
}
