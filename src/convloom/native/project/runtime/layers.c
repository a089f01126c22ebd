#include "layers.h"

#ifdef CONVLOOM_CPU
#include "../cpu/step.h"
#include "convloom_targets.h" /* CMake writes it. */
#include "threads.h"

/* The kernels count in 32 bits. This leaves room for bytes that are widened to words. */
#define MOST_VALUES (1 << 27)

#define DECLARE(target)                                  \
    extern const struct traits convloom_traits_##target; \
    void convloom_run_##target(struct job *job, int thread, void *scratch);
CONVLOOM_TARGETS(DECLARE)
int convloom_supports_portable(const char *target);

/* A convolution is one step, and an integer average pool has one for each region. */
typedef struct {
    loom_place input, output, residual;
    uint32_t has_residual, step_count;
    struct step *steps;
    double *seconds;
} layer;

struct loom_layers {
    layer *layers;
    void (*run)(struct job *job, int thread, void *scratch);
    char **scratch;
    loom_pool *pool;
    struct job job;
};

static void *zeros(void *reader, int64_t bytes) {
    return loom_allocate(reader, (uint64_t)bytes, 1);
}

static uint64_t size_of(int32_t type) { return type == FLOAT32 ? 4 : type == INT16 ? 2 : 1; }

/* The values of a map, or 0 if the kernels cannot count them. */
static uint64_t values_of(double height, double width, double channels) {
    return height * width * channels <= MOST_VALUES ? (uint64_t)(height * width * channels) : 0;
}

static double padded_side(double size, double before, double outputs, double stride, double taps,
                          double dilation) {
    const double reach = (outputs - 1) * stride + (taps - 1) * dilation + 1;
    return reach > before + size ? reach : before + size;
}

static int is_valid(const struct step *s) {
    const int real = s->input_type == FLOAT32;
    const double height = padded_side(s->height, s->top, s->output_height, s->stride_down,
                                      s->kernel_rows, s->dilation_down);
    const double width = padded_side(s->width, s->left, s->output_width, s->stride_across,
                                     s->kernel_columns, s->dilation_across);
    if (!values_of(s->height, s->width, s->channels) ||
        !values_of(s->kernel_rows, s->kernel_columns, 1) ||
        !values_of(s->output_height, s->output_width, s->outputs) || !s->stride_down ||
        !s->stride_across || !s->dilation_down || !s->dilation_across ||
        !values_of(height, width, s->channels) || s->input_type > INT16 || s->output_type > INT16 ||
        s->residual_type > INT16 || s->weight_type > INT16) {
        return 0;
    }
    if (s->kernel == DENSE) {
        return s->groups && s->channels % s->groups == 0 && s->outputs % s->groups == 0 &&
               s->mode == MAC && real == (s->output_type == FLOAT32) &&
               real == (s->weight_type == FLOAT32);
    }
    return s->kernel == WINDOW && s->mode <= MAXIMUM && s->outputs == s->channels &&
           s->first_row + s->tasks <= s->output_height && s->last_column <= s->output_width &&
           (s->mode == MAXIMUM || real == (s->output_type == FLOAT32));
}

static void read_activation(loom_reader *reader, struct activation *activation, uint32_t channels) {
    uint32_t slopes;
    activation->function = (int32_t)loom_below(reader, PRODUCT + 1);
    activation->low = (float)loom_real(reader);
    activation->high = (float)loom_real(reader);
    activation->offset = (float)loom_real(reader);
    activation->slopes = loom_array(reader, sizeof(float), &slopes);
    loom_require(reader, slopes >= channels || activation->function <= CLIP);
}

static void read_step(loom_reader *reader, struct step *s) {
    uint64_t taps, outputs, weights = 0, second = 0;
    int real, has_table;
#define READ(field) s->field = (int32_t)loom_below(reader, MOST_VALUES + 1);
    LOOM_LAYER_FIELDS(READ)
    if (!loom_require(reader, is_valid(s))) return;
    real = s->input_type == FLOAT32;
    taps = (uint64_t)s->kernel_rows * (uint64_t)s->kernel_columns;
    outputs = (uint64_t)s->outputs;
    read_activation(reader, &s->before, real ? (uint32_t)outputs : 0);
    read_activation(reader, &s->after, real ? (uint32_t)outputs : 0);
    if (s->kernel == DENSE) {
        weights = taps * (uint64_t)(s->channels / s->groups) * outputs * size_of(s->weight_type);
        second = real ? outputs : 0;
    } else if (s->mode == MEAN) {
        second = (uint64_t)s->output_height * (uint64_t)s->output_width;
    } else if (s->mode != MAXIMUM) {
        weights = 4 * (taps + (uint64_t)real) * outputs;
    }
    has_table = s->before.function == TABLE || s->before.function == SCALED_TABLE;
    s->weights = loom_array_of(reader, 1, weights);
    s->second = loom_array_of(reader, sizeof(float), second);
    s->pad_value = loom_array_of(reader, 1, (uint64_t)s->channels * size_of(s->input_type));
    s->coefficients =
        loom_array_of(reader, 4, real || s->mode == MAXIMUM ? 0 : COEFFICIENTS * outputs);
    s->table = loom_array_of(reader, 4, has_table ? TABLE_ENTRIES + 1 : 0);
}

static void read_layer(loom_host *host, struct planner *planner, layer *each) {
    loom_reader *const reader = &host->reader;
    uint64_t inputs = 0, outputs = 0, residuals = 0;
    each->step_count = loom_below(reader, (uint64_t)(reader->end - reader->next));
    each->steps = loom_allocate(reader, each->step_count + 1, sizeof *each->steps);
    each->seconds = loom_allocate(reader, each->step_count + 1, sizeof(double));
    each->has_residual = loom_word(reader);
    for (uint32_t at = 0; at < each->step_count && !reader->wrong; ++at) {
        struct step *const s = each->steps + at;
        uint64_t values, bytes;
        read_step(reader, s);
        loom_require(reader, s->kernel != DENSE || each->step_count == 1);
        loom_require(
            reader, !each->has_residual || s->input_type != FLOAT32 || s->residual_type == FLOAT32);
        values = values_of(s->output_height, s->output_width, s->outputs);
        bytes = values_of(s->height, s->width, s->channels) * size_of(s->input_type);
        if (bytes > inputs) inputs = bytes;
        bytes = values * size_of(s->mode == MAXIMUM ? s->input_type : s->output_type);
        if (bytes > outputs) outputs = bytes;
        if (values * size_of(s->residual_type) > residuals)
            residuals = values * size_of(s->residual_type);
    }
    if (!loom_require(reader, each->step_count > 0)) return;
    loom_read_place(host, inputs, (uint32_t)size_of(each->steps->input_type), &each->input);
    loom_read_place(host, outputs, 4, &each->output);
    if (each->has_residual) {
        loom_read_place(host, residuals, (uint32_t)size_of(each->steps->residual_type),
                        &each->residual);
    }
    for (uint32_t at = 0; at < each->step_count && !reader->wrong; ++at)
        loom_require(reader, convloom_plan(planner, each->steps + at));
}

loom_layers *loom_read_layers(loom_host *host, uint32_t threads, uint32_t *count) {
    loom_reader *const reader = &host->reader;
    layer *const listed = loom_list(reader, sizeof *listed, count);
    loom_layers *const layers = *count ? loom_allocate(reader, 1, sizeof *layers) : NULL;
    struct planner planner = {NULL, zeros, NULL, 0, 0};
    if (!layers) return NULL;
    layers->layers = listed;
    planner.context = reader;
    planner.threads = (int32_t)threads;
#define CHOOSE(target)                                         \
    if (!layers->run && convloom_supports_portable(#target)) { \
        layers->run = convloom_run_##target;                   \
        planner.traits = &convloom_traits_##target;            \
    }
    CONVLOOM_TARGETS(CHOOSE)
    for (uint32_t at = 0; at < *count && !reader->wrong; ++at)
        read_layer(host, &planner, listed + at);
    layers->scratch = loom_allocate(reader, threads, sizeof *layers->scratch);
    for (uint32_t at = 0; at < threads && !reader->wrong; ++at) {
        layers->scratch[at] = zeros(reader, planner.scratch_bytes);
    }
    layers->job.threads = planner.threads;
    layers->job.taken = loom_allocate(reader, threads, COUNTER_WORDS * sizeof(int32_t));
    layers->pool = loom_start_pool(reader, threads);
    return layers;
}

static void work(void *argument, uint32_t thread) {
    loom_layers *const layers = argument;
    layers->run(&layers->job, (int)thread, layers->scratch[thread]);
}

void loom_run_layer(loom_layers *layers, const loom_frame *frame) {
    const layer *const each = layers->layers + frame->outside;
    struct job *const job = &layers->job;
    for (struct step *s = each->steps; s < each->steps + each->step_count; ++s) {
        s->input = (const char *)loom_address(frame, each->input);
        s->output = (char *)loom_address(frame, each->output);
        if (each->has_residual) s->residual = (const char *)loom_address(frame, each->residual);
    }
    job->steps = each->steps, job->seconds = each->seconds;
    job->step_count = (int32_t)each->step_count, job->done = 0;
    for (int32_t at = 0; at < job->threads * COUNTER_WORDS; ++at) job->taken[at] = 0;
    loom_share(layers->pool, work, layers);
}

void loom_close_layers(loom_layers *layers) {
    if (layers) loom_stop_pool(layers->pool);
}

#else

loom_layers *loom_read_layers(loom_host *host, uint32_t threads, uint32_t *count) {
    (void)threads;
    if ((*count = loom_word(&host->reader))) {
        host->reader.wrong =
            "the network is for --backend cpu, and the library was built without "
            "its kernels: configure it with -DCONVLOOM_CPU=ON";
    }
    return NULL;
}

void loom_run_layer(loom_layers *layers, const loom_frame *frame) {
    (void)layers;
    (void)frame;
}

void loom_close_layers(loom_layers *layers) { (void)layers; }

#endif
