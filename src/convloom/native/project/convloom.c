#include "convloom.h"

#include <string.h>

#define WATCHDOG_CYCLES (1ul << 20)
#define ABORT_POLLS 100000ul

static const uint32_t finished_regs[] = CONVLOOM_FINISHED_REGS;

static uint32_t get(const convloom_device *device, uint32_t offset_bytes) {
    return device->read(device->context, offset_bytes);
}

static void set(const convloom_device *device, uint32_t offset_bytes, uint32_t value) {
    device->write(device->context, offset_bytes, value);
}

static void flush(const convloom_device *device, void *data, size_t bytes) {
    if (device->flush) device->flush(device->context, data, bytes);
}

static int busy(const convloom_device *device) {
    return (get(device, CONVLOOM_REG_STATUS) & CONVLOOM_STATUS_BUSY) != 0;
}

/* Whole pages, so that no two regions share a cache line. */
static size_t padded(uint32_t bytes) {
    const size_t page = CONVLOOM_ALIGNMENT_BYTES;
    return (bytes + page - 1) / page * page;
}

/* Without `idle`, which might wait for an interrupt that a stuck bus never gives. */
static convloom_result stop(const convloom_device *device) {
    set(device, CONVLOOM_REG_COMMAND, CONVLOOM_COMMAND_ABORT);
    for (uint32_t poll = 0; busy(device); ++poll) {
        if (poll == ABORT_POLLS) return CONVLOOM_STUCK;
    }
    return CONVLOOM_OK;
}

convloom_result convloom_open(const convloom_device *device, const convloom_program *program,
                              const char **differs) {
    static const uint32_t regs[] = CONVLOOM_PARAMETER_REGS;
    static const char *const names[] = CONVLOOM_PARAMETER_NAMES;
    const char *wrong = NULL;
    if (get(device, CONVLOOM_REG_IDENTITY) != CONVLOOM_IDENTITY) return CONVLOOM_NO_ACCELERATOR;
    if (get(device, CONVLOOM_REG_ISA_VERSION) != program->isa_version) wrong = "isa_version";
    for (size_t index = 0; !wrong && index < CONVLOOM_PARAMETERS; ++index) {
        if (get(device, regs[index]) != program->parameters[index]) wrong = names[index];
    }
    if (differs) *differs = wrong;
    if (wrong) return CONVLOOM_MISMATCH;
    if (stop(device) != CONVLOOM_OK) return CONVLOOM_STUCK;
    set(device, CONVLOOM_REG_COMMAND, CONVLOOM_COMMAND_ACKNOWLEDGE);
    return CONVLOOM_OK;
}

size_t convloom_memory_bytes(const convloom_segment *segment) {
    size_t bytes = 0;
    for (size_t region = 0; region < CONVLOOM_REGIONS; ++region) {
        bytes += padded(segment->region_bytes[region]);
    }
    return bytes;
}

convloom_result convloom_load(convloom_job *job, const convloom_device *device,
                              const convloom_segment *segment, void *memory, uint64_t address,
                              size_t bytes) {
    const size_t needed = convloom_memory_bytes(segment);
    const uint64_t last = UINT64_MAX >> (64 - get(device, CONVLOOM_REG_ADDRESS_BITS));
    size_t offset = 0;
    if (!memory || bytes < needed || address % CONVLOOM_ALIGNMENT_BYTES || address > last ||
        needed - 1 > last - address) {
        return CONVLOOM_BAD_MEMORY;
    }
    memset(job, 0, sizeof *job);
    job->device = device;
    job->segment = segment;
    for (size_t region = 0; region < CONVLOOM_REGIONS; ++region) {
        job->regions[region] = (uint8_t *)memory + offset;
        job->addresses[region] = address + offset;
        offset += padded(segment->region_bytes[region]);
    }
    if (segment->image) {
        memmove(job->regions[CONVLOOM_REGION_PROGRAM], segment->image,
                segment->region_bytes[CONVLOOM_REGION_PROGRAM]);
    }
    memset(job->regions[CONVLOOM_REGION_INPUT], 0, segment->region_bytes[CONVLOOM_REGION_INPUT]);
    /* All of it: a dirty cache line, evicted later, would overwrite the accelerator's results. */
    flush(device, memory, needed);
    return CONVLOOM_OK;
}

convloom_result convloom_start(convloom_job *job) {
    static const uint32_t lows[] = CONVLOOM_ADDRESS_LOW_REGS, highs[] = CONVLOOM_ADDRESS_HIGH_REGS;
    static const uint32_t sizes[] = CONVLOOM_BYTES_REGS;
    static const uint32_t offsets[] = CONVLOOM_OFFSET_REGS, counts[] = CONVLOOM_COUNT_REGS;
    const convloom_device *device = job->device;
    const convloom_segment *segment = job->segment;
    /* While it is busy, the writes below would be bus errors. */
    if (get(device, CONVLOOM_REG_STATUS)) return CONVLOOM_BUSY;
    flush(device, job->regions[CONVLOOM_REGION_INPUT],
          padded(segment->region_bytes[CONVLOOM_REGION_INPUT]));
    set(device, CONVLOOM_REG_WATCHDOG, WATCHDOG_CYCLES);
    for (size_t region = 0; region < CONVLOOM_REGIONS; ++region) {
        set(device, lows[region], (uint32_t)job->addresses[region]);
        set(device, highs[region], (uint32_t)(job->addresses[region] >> 32));
        set(device, sizes[region], segment->region_bytes[region]);
    }
    for (size_t unit = 0; unit < CONVLOOM_UNITS; ++unit) {
        set(device, offsets[unit], segment->offsets[unit]);
        set(device, counts[unit], segment->counts[unit]);
    }
    set(device, CONVLOOM_REG_COMMAND, CONVLOOM_COMMAND_START);
    return CONVLOOM_OK;
}

static void locate_fault(convloom_job *job) {
    static const uint32_t instruction_bytes[] = CONVLOOM_INSTRUCTION_BYTES;
    const convloom_segment *segment = job->segment;
    const int has_fault_unit = job->fault == CONVLOOM_FAULT_BUS_ERROR ||
                            job->fault == CONVLOOM_FAULT_ILLEGAL_INSTRUCTION ||
                            job->fault == CONVLOOM_FAULT_OUT_OF_BOUNDS;
    const uint32_t fault_unit = get(job->device, CONVLOOM_REG_FAULT_UNIT);
    size_t earliest = SIZE_MAX;
    for (uint32_t unit = 0; unit < CONVLOOM_UNITS; ++unit) {
        const uint32_t index = get(job->device, finished_regs[unit]);
        size_t layer = 0;
        if (has_fault_unit ? unit != fault_unit : index >= segment->counts[unit]) continue;
        while (layer + 1 < segment->layer_count && index >= segment->layers[layer].ends[unit]) {
            ++layer;
        }
        if (layer < earliest) {
            earliest = layer;
            job->fault_unit = unit;
            job->fault_address = segment->offsets[unit] + index * instruction_bytes[unit];
            job->fault_layer = segment->layers[layer].name;
        }
    }
}

convloom_result convloom_wait(convloom_job *job, uint32_t polls) {
    const convloom_device *device = job->device;
    convloom_result result = CONVLOOM_OK;
    for (uint32_t poll = 0; busy(device); ++poll) {
        if (polls && poll == polls) {
            result = stop(device);
            break;
        }
        if (device->idle) device->idle(device->context);
    }
    job->cycles = get(device, CONVLOOM_REG_CYCLES);
    job->fault = get(device, CONVLOOM_REG_FAULT);
    job->fault_unit = job->fault_address = 0;
    job->fault_layer = "";
    if (job->fault != CONVLOOM_FAULT_NONE) locate_fault(job);
    if (result != CONVLOOM_OK) return result;
    set(device, CONVLOOM_REG_COMMAND, CONVLOOM_COMMAND_ACKNOWLEDGE);
    if (job->fault != CONVLOOM_FAULT_NONE) return CONVLOOM_FAILED;
    if (device->invalidate) {
        device->invalidate(device->context, job->regions[CONVLOOM_REGION_OUTPUT],
                           padded(job->segment->region_bytes[CONVLOOM_REGION_OUTPUT]));
    }
    return CONVLOOM_OK;
}

/* A map is [channel block][row][column][byte][channel], with a word's channels a block. The second
 * byte, which only 16 bits have, is the low one less 128. */
static size_t place(const convloom_port *port, size_t channel, size_t pixel) {
    const size_t word = port->word_bytes, pixels = (size_t)port->height * port->width;
    if (port->pixels) return port->offset_bytes + pixel * port->channels + channel;
    return port->offset_bytes + (channel / word * pixels + pixel) * word * (port->bits / 8) +
           channel % word;
}

/* To the nearest, and a tie to the even one. The result is offset to start at zero. */
static uint32_t round_to_level(double steps, uint32_t bits) {
    const int32_t limit = (int32_t)1 << (bits - 1);
    int32_t whole;
    if (steps <= -limit) return 0;
    if (steps >= limit - 1) return (uint32_t)(2 * limit - 1);
    whole = (int32_t)steps;
    if (whole > steps) --whole;
    if (steps > whole + 0.5 || (steps == whole + 0.5 && whole % 2)) ++whole;
    return (uint32_t)(whole + limit);
}

uint8_t *convloom_input(const convloom_job *job, size_t input) {
    return job->regions[CONVLOOM_REGION_INPUT] + job->segment->inputs[input].offset_bytes;
}

void convloom_set_input(const convloom_job *job, size_t input, const float *values) {
    const convloom_port *port = &job->segment->inputs[input];
    for (size_t channel = 0; channel < port->channels; ++channel) {
        for (size_t pixel = 0; pixel < (size_t)port->height * port->width; ++pixel) {
            uint8_t *at = job->regions[CONVLOOM_REGION_INPUT] + place(port, channel, pixel);
            const double steps = *values++ / port->scale[channel] + port->zero[channel];
            const uint32_t level = round_to_level(steps, port->bits);
            at[0] = (uint8_t)(port->pixels ? level : (level >> (port->bits - 8)) ^ 128);
            if (port->bits == 16) at[port->word_bytes] = (uint8_t)(level ^ 128);
        }
    }
}

void convloom_get_output(const convloom_job *job, size_t output, float *values) {
    const convloom_port *port = &job->segment->outputs[output];
    for (size_t channel = 0; channel < port->channels; ++channel) {
        for (size_t pixel = 0; pixel < (size_t)port->height * port->width; ++pixel) {
            const uint8_t *at = job->regions[CONVLOOM_REGION_OUTPUT] + place(port, channel, pixel);
            int32_t integer = (port->pixels ? at[0] : at[0] ^ 128) - 128;
            if (port->bits == 16) integer = 256 * integer + (at[port->word_bytes] ^ 128);
            *values++ = (float)((integer - port->zero[channel]) * port->scale[channel]);
        }
    }
}

void convloom_apply_linear(const convloom_linear *layer, const float *inputs, float *outputs) {
    const float *weight = layer->weights;
    for (size_t output = 0; output < layer->outputs; ++output) {
        float sum = layer->bias[output];
        for (size_t input = 0; input < layer->inputs; ++input) sum += *weight++ * inputs[input];
        outputs[output] = sum;
    }
}
