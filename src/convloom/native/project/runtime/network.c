/* The calls of convloom_network.h: opening, and the two frames that may be under way. */
#include "network.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "layers.h"
#include "segments.h"
#include "sharing.h"

#define DEFAULT_RESULTS 1000u
#define DEFAULT_SIDE 16384u
#define MOST_THREADS 1024u

typedef struct {
    loom_frame frame;
    loom_placement placement;
    int is_running;
} slot;

struct convloom_network {
    loom_host host;
    loom_segments segments;
    loom_share share;
    loom_layers *layers;
    convloom_about about;
    uint32_t max_side;
    void *resize_scratch;
    int is_attached;
    slot slots[LOOM_SLOTS];
    uint32_t oldest, waiting;
    slot *last;  /* The frame whose outputs can be read, */
    int decoded; /* and whether it has been through the head. */
};

static void read_network(convloom_network *network, convloom_options options) {
    loom_host *const host = &network->host;
    loom_reader *const reader = &host->reader;
    convloom_about *const about = &network->about;
    uint32_t layer_count;
    size_t outside;
    loom_read_host(host, options.max_results ? options.max_results : DEFAULT_RESULTS);
    loom_read_segments(host, &network->segments);
    network->layers = loom_read_layers(host, options.threads ? options.threads : 1, &layer_count);
    outside = network->segments.program.segment_count + layer_count;
    loom_require(reader, reader->next == reader->end && (!layer_count || outside == layer_count));
    for (uint32_t at = 0; at < host->step_count; ++at) {
        loom_require(reader,
                     host->steps[at].kernel != LOOM_OUTSIDE || host->steps[at].index < outside);
    }
    for (size_t at = 0; at < LOOM_SLOTS && !reader->wrong; ++at) {
        loom_allocate_frame(host, &network->slots[at].frame);
    }
    network->max_side = options.max_side ? options.max_side : DEFAULT_SIDE;
    if (network->max_side > LOOM_LONGEST_SIDE) network->max_side = LOOM_LONGEST_SIDE;
    network->resize_scratch =
        loom_allocate(reader, loom_resize_bytes(&host->preprocess, network->max_side), 1);
    network->is_attached = !network->segments.program.segment_count;
    about->board = network->segments.program.board;
    about->memory_bytes = network->segments.memory_bytes;
    about->kind = (convloom_kind)host->head.kind;
    about->class_count = host->head.class_count;
    about->labels = host->head.labels;
    about->input_count = host->input_count;
    about->inputs = host->inputs;
    about->output_count = host->output_count;
    about->outputs = host->outputs;
}

/* Takes over the memory that `reader` holds. */
static const char *open_data(convloom_network **opened, loom_reader reader, const void *data,
                             size_t bytes, const convloom_options *given) {
    const convloom_options defaults = {0, 0, 0}, options = given ? *given : defaults;
    convloom_network *network;
    const char *wrong;
    if (options.threads > MOST_THREADS) reader.wrong = "threads must be from 1 to 1,024";
    loom_start_reading(&reader, data, bytes);
    if (!(network = loom_allocate(&reader, 1, sizeof *network))) {
        loom_free_all(&reader);
        return reader.wrong;
    }
    network->host.reader = reader;
    read_network(network, options);
    if ((wrong = network->host.reader.wrong)) convloom_network_close(network);
    else *opened = network;
    return wrong;
}

const char *convloom_network_open_memory(convloom_network **network, const void *data, size_t bytes,
                                         const convloom_options *options) {
    const loom_reader reader = {0};
    *network = NULL;
    return open_data(network, reader, data, bytes, options);
}

const char *loom_open_intact(convloom_network **network, const void *data, size_t bytes,
                             const convloom_options *options) {
    const loom_reader reader = {.is_intact = 1};
    *network = NULL;
    return open_data(network, reader, data, bytes, options);
}

const char *convloom_network_open(convloom_network **network, const char *path,
                                  const convloom_options *options) {
    FILE *const file = fopen(path, "rb");
    loom_reader reader = {0};
    void *data = NULL;
    long bytes = 0;
    *network = NULL;
    if (!file) return strerror(errno);
    /* A folder opens too, but cannot be read. */
    if ((getc(file) == EOF && ferror(file)) || fseek(file, 0, SEEK_END) ||
        (bytes = ftell(file)) < 0 || fseek(file, 0, SEEK_SET)) {
        reader.wrong = strerror(errno);
    }
    data = loom_allocate(&reader, (uint64_t)bytes, 1);
    if (data) bytes = (long)fread(data, 1, (size_t)bytes, file);
    fclose(file);
    return open_data(network, reader, data, (size_t)bytes, options);
}

static convloom_job *job_of(convloom_network *network, const slot *each) {
    const size_t count = network->segments.program.segment_count;
    return network->segments.jobs + (size_t)(each - network->slots) * count + each->frame.outside;
}

static void begin_turn(const convloom_network *network) {
    if (network->share.device) loom_lock();
}

static const char *end_turn(const convloom_network *network, const char *wrong) {
    if (network->share.device) loom_unlock();
    return wrong;
}

void convloom_network_close(convloom_network *network) {
    if (!network) return;
    begin_turn(network);
    for (slot *each = network->slots; each < network->slots + LOOM_SLOTS; ++each) {
        if (each->is_running) convloom_wait(job_of(network, each), 1);
    }
    if (network->share.device) {
        loom_return_share(&network->share);
        loom_unlock();
    }
    loom_close_layers(network->layers);
    loom_free_all(&network->host.reader);
}

const convloom_about *convloom_network_about(const convloom_network *network) {
    return &network->about;
}

const char *convloom_attach(convloom_network *network, const struct convloom_device *device,
                            void *memory, uint64_t address, size_t bytes) {
    loom_frame *frames[LOOM_SLOTS];
    const char *wrong;
    if (!network->about.board) return "the network was exported for the cpu, and needs no device";
    if (network->waiting) return "collect the frames that were submitted first";
    if (network->share.device && network->is_attached) return "the network has Linux's accelerator";
    for (size_t at = 0; at < LOOM_SLOTS; ++at) frames[at] = &network->slots[at].frame;
    network->last = NULL;
    wrong = loom_load_segments(&network->segments, device, memory, address, bytes, frames);
    network->is_attached = !wrong;
    return wrong;
}

const char *convloom_attach_linux(convloom_network *network) {
    loom_share *const share = &network->share;
    const char *wrong;
    if (network->is_attached) return NULL;
    loom_lock();
    if (!(wrong = loom_take_share(share, network->about.memory_bytes))) {
        wrong =
            convloom_attach(network, share->device, share->memory, share->address, share->bytes);
        if (wrong) loom_return_share(share);
    }
    loom_unlock();
    return wrong;
}

static int waits_for_segment(const convloom_network *network, const slot *each) {
    return network->about.board && each->frame.outside != LOOM_DONE;
}

static const char *start(convloom_network *network, slot *each) {
    const char *wrong;
    if (each->is_running || !waits_for_segment(network, each)) return NULL;
    wrong = loom_start(job_of(network, each));
    each->is_running = !wrong;
    return wrong;
}

/* Runs the host's steps as far as the frame's next segment or layer. */
static const char *advance(convloom_network *network, slot *each) {
    const char *wrong = loom_advance(&network->host, &each->frame, network->host.head_steps);
    if (!wrong && waits_for_segment(network, each))
        loom_hand_over(&network->segments, job_of(network, each));
    return wrong;
}

/* The slot for a new frame. A program that never has two under way touches only the first. */
static const char *take_slot(convloom_network *network, uint32_t entry, slot **taken) {
    if (!network->is_attached) return "the network is for a board: call convloom_attach first";
    if (network->waiting == LOOM_SLOTS) return "two frames are waiting: collect one first";
    if (!network->waiting) network->oldest = 0;
    network->last = NULL;
    *taken = network->slots + (network->oldest + network->waiting) % LOOM_SLOTS;
    (*taken)->frame.entry = entry;
    (*taken)->frame.next = 0;
    return NULL;
}

static const char *enqueue(convloom_network *network, slot *each) {
    const char *wrong = advance(network, each);
    if (!wrong && !network->waiting) wrong = start(network, each);
    network->waiting += !wrong;
    return wrong;
}

/* Ends the oldest frame. The next one starts as soon as the accelerator is free. */
static const char *finish(convloom_network *network, uint64_t *cycles) {
    slot *const each = network->slots + network->oldest, *next;
    const char *wrong = NULL;
    network->oldest = (network->oldest + 1) % LOOM_SLOTS;
    next = --network->waiting ? network->slots + network->oldest : NULL;
    while (!wrong && each->frame.outside != LOOM_DONE) {
        if (!network->about.board) {
            loom_run_layer(network->layers, &each->frame);
        } else if (!(wrong = start(network, each))) {
            convloom_job *const job = job_of(network, each);
            wrong = loom_wait(&network->segments, job);
            each->is_running = 0;
            *cycles += job->cycles;
            /* If that start fails, it is tried again when its frame is collected. */
            if (next && each->frame.outside + 1 == network->segments.program.segment_count) {
                start(network, next);
            }
            loom_take_back(&network->segments, job);
        }
        if (!wrong) wrong = advance(network, each);
    }
    network->last = wrong ? NULL : each;
    network->decoded = 0;
    return wrong;
}

static const char *check_image(const convloom_network *network, convloom_image *image) {
    const size_t row_bytes = (size_t)image->width * (image->format == CONVLOOM_YUYV ? 2 : 3);
    if (!network->host.takes_images) {
        return "the network has no pre-processing: export it with --mean and --std, or call "
               "convloom_forward";
    }
    if (!image->pixels || !image->width || !image->height) return "the image is empty";
    if ((unsigned)image->format > CONVLOOM_YUYV)
        return "the image's format is none of RGB, BGR and YUYV";
    if (image->width > network->max_side || image->height > network->max_side) {
        return "the image is larger than the max_side that the network was opened with";
    }
    if (image->format == CONVLOOM_YUYV && image->width % 2)
        return "a YUYV image needs an even width";
    if (!image->stride_bytes) image->stride_bytes = row_bytes;
    return image->stride_bytes < row_bytes ? "the image's stride is shorter than its rows" : NULL;
}

static const char *submit(convloom_network *network, const convloom_image *given,
                          const loom_placement *placed) {
    const loom_preprocess *const steps = &network->host.preprocess;
    convloom_image image = *given;
    uint8_t *pixels;
    slot *each;
    const char *wrong;
    if ((wrong = check_image(network, &image)) ||
        (wrong = take_slot(network, LOOM_FROM_IMAGE, &each))) {
        return wrong;
    }
    pixels = loom_address(&each->frame, network->host.pixels);
    if (placed) {
        const size_t depth = steps->colours == LOOM_GREY ? 1 : 3;
        memcpy(pixels, image.pixels, depth * steps->size[0] * steps->size[1]);
        each->placement = *placed;
    } else {
        loom_resize(steps, &image, network->resize_scratch, pixels, &each->placement);
    }
    return enqueue(network, each);
}

static const char *collect(convloom_network *network, const convloom_limits *limits,
                           convloom_results *results) {
    loom_head *const head = &network->host.head;
    uint64_t cycles = 0;
    const char *wrong =
        network->waiting ? loom_check_limits(head, limits) : "no frame has been submitted";
    memset(results, 0, sizeof *results);
    if (wrong || (wrong = finish(network, &cycles))) return wrong;
    wrong =
        loom_decode(head, network->last->frame.memory, &network->last->placement, limits, results);
    network->decoded = !wrong;
    results->cycles = cycles;
    return wrong;
}

const char *convloom_submit(convloom_network *network, const convloom_image *image) {
    begin_turn(network);
    return end_turn(network, submit(network, image, NULL));
}

const char *convloom_collect(convloom_network *network, const convloom_limits *limits,
                             convloom_results *results) {
    begin_turn(network);
    return end_turn(network, collect(network, limits, results));
}

const char *convloom_predict(convloom_network *network, const convloom_image *image,
                             const convloom_limits *limits, convloom_results *results) {
    return loom_predict(network, image, NULL, limits, results);
}

const char *loom_predict(convloom_network *network, const convloom_image *image,
                         const loom_placement *placed, const convloom_limits *limits,
                         convloom_results *results) {
    const char *wrong = loom_check_limits(&network->host.head, limits);
    memset(results, 0, sizeof *results);
    if (network->waiting) return "collect the frames that were submitted first";
    if (wrong) return wrong;
    begin_turn(network);
    wrong = submit(network, image, placed);
    return end_turn(network, wrong ? wrong : collect(network, limits, results));
}

const char *convloom_forward(convloom_network *network, const float *const *inputs) {
    const loom_host *const host = &network->host;
    uint64_t cycles = 0;
    slot *each;
    const char *wrong;
    if (network->waiting) return "collect the frames that were submitted first";
    if ((wrong = take_slot(network, LOOM_FROM_TENSORS, &each))) return wrong;
    for (uint32_t at = 0; at < host->input_count; ++at) {
        for (size_t index = 0; index < host->inputs[at].count; ++index) {
            if (inputs[at][index] != inputs[at][index]) return "an input holds NaN";
        }
        memcpy(loom_address(&each->frame, host->input_places[at]), inputs[at],
               host->inputs[at].count * sizeof(float));
    }
    begin_turn(network);
    wrong = enqueue(network, each);
    return end_turn(network, wrong ? wrong : finish(network, &cycles));
}

const char *convloom_output(convloom_network *network, uint32_t index, convloom_tensor *output) {
    const loom_host *const host = &network->host;
    const char *wrong;
    if (index >= host->output_count) return "the network has no such output";
    if (!network->last) return "no frame has just ended";
    if ((wrong = loom_advance(host, &network->last->frame, host->step_count))) return wrong;
    *output = host->outputs[index];
    output->values =
        (const float *)(void *)loom_address(&network->last->frame, host->output_places[index]);
    return NULL;
}

const char *convloom_mask(convloom_network *network, uint32_t box, uint8_t *mask,
                          size_t stride_bytes) {
    const loom_head *const head = &network->host.head;
    size_t width;
    if (head->detector.extra != LOOM_MASK) return "the network gives no masks";
    if (!network->last || !network->decoded || box >= head->count)
        return "the last frame has no such box";
    width = (size_t)(head->found[box].window[2] - head->found[box].window[0]);
    if (stride_bytes && stride_bytes < width) return "the mask's stride is shorter than its window";
    loom_draw_mask(head, network->last->frame.memory, box, mask,
                   stride_bytes ? stride_bytes : width);
    return NULL;
}

const char *convloom_classes(convloom_network *network, int32_t *classes) {
    if (network->about.kind != CONVLOOM_CLASSES) return "the network gives no class for each pixel";
    if (!network->last || !network->decoded) return "no frame has just been collected";
    loom_draw_classes(&network->host.head, network->last->frame.memory, classes);
    return NULL;
}
