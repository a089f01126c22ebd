/* The native methods of convloom.Network, which checks what they are given. */
#include <jni.h>
#include <stdlib.h>
#include <string.h>

#include "convloom_network.h"

#define NO_MEMORY "there is not enough memory"
#define SELF ((binding *)(intptr_t)handle)
#define ABOUT convloom_network_about(SELF->network)
#define METHOD(result, name, ...) \
    JNIEXPORT result JNICALL Java_convloom_Network_##name(JNIEnv *env, jclass owner, __VA_ARGS__)

typedef struct {
    convloom_network *network;
    convloom_results results;
    void *data;
} binding;

/* Each of these gives null, with Java's own error pending, if there is no memory. */
#define NEW_ARRAY(name, Type, type)                                                               \
    static type##Array name(JNIEnv *env, const void *values, size_t count) {                      \
        const type##Array array = (*env)->New##Type##Array(env, (jsize)count);                    \
        if (array && values) (*env)->Set##Type##ArrayRegion(env, array, 0, (jsize)count, values); \
        return array;                                                                             \
    }
NEW_ARRAY(new_bytes, Byte, jbyte)
NEW_ARRAY(new_ints, Int, jint)
NEW_ARRAY(new_floats, Float, jfloat)
NEW_ARRAY(new_doubles, Double, jdouble)

static jbyteArray new_text(JNIEnv *env, const char *text) {
    return new_bytes(env, text, strlen(text));
}

/* Throws what is wrong, and returns whether anything is. */
static int failed(JNIEnv *env, const char *wrong) {
    jclass kind;
    jmethodID constructor;
    jbyteArray message;
    jobject failure;
    if (wrong && !(*env)->ExceptionCheck(env) &&
        (kind = (*env)->FindClass(env, "convloom/Network$Failure")) &&
        (constructor = (*env)->GetMethodID(env, kind, "<init>", "([B)V")) &&
        (message = new_text(env, wrong)) &&
        (failure = (*env)->NewObject(env, kind, constructor, message))) {
        (*env)->Throw(env, failure);
    }
    return wrong != NULL;
}

static void release(binding *self) {
    convloom_network_close(self->network);
    free(self->data);
    free(self);
}

METHOD(jlong, open, jbyteArray data, jint bytes, jint max_results, jint max_side, jint threads) {
    const convloom_options options = {(uint32_t)max_results, (uint32_t)max_side, (uint32_t)threads};
    binding *const self = calloc(1, sizeof *self);
    if (failed(env, self ? NULL : NO_MEMORY)) return 0;
    if ((self->data = malloc((size_t)bytes + 1)))
        (*env)->GetByteArrayRegion(env, data, 0, bytes, self->data);
    if (failed(env, self->data ? convloom_network_open_memory(&self->network, self->data,
                                                              (size_t)bytes, &options)
                               : NO_MEMORY) ||
        failed(env, convloom_attach_linux(self->network))) {
        release(self);
        return 0;
    }
    return (jlong)(intptr_t)self;
}

METHOD(void, close, jlong handle) { release(SELF); }

static convloom_image image_of(JNIEnv *env, jobject pixels, jint width, jint height, jint stride,
                               jint format) {
    return (convloom_image){pixels ? (*env)->GetDirectBufferAddress(env, pixels) : NULL,
                            (uint32_t)width, (uint32_t)height, (size_t)stride,
                            (convloom_format)format};
}

METHOD(void, submit, jlong handle, jobject pixels, jint width, jint height, jint stride,
       jint format) {
    const convloom_image image = image_of(env, pixels, width, height, stride, format);
    failed(env, convloom_submit(SELF->network, &image));
}

/* With pixels, it is convloom_predict. */
METHOD(jdoubleArray, collect, jlong handle, jobject pixels, jint width, jint height, jint stride,
       jint format, jdouble threshold, jdouble nms, jint top) {
    const convloom_image image = image_of(env, pixels, width, height, stride, format);
    const convloom_limits limits = {threshold, nms, (uint32_t)top};
    convloom_results *const results = &SELF->results;
    if (failed(env, pixels ? convloom_predict(SELF->network, &image, &limits, results)
                           : convloom_collect(SELF->network, &limits, results))) {
        return NULL;
    }
    const double frame[] = {results->kind, results->count, results->keypoint_count,
                            results->has_masks, (double)results->cycles};
    return new_doubles(env, frame, sizeof frame / sizeof *frame);
}

METHOD(void, forward, jlong handle, jobjectArray inputs, jint given) {
    const char *const misfit = "the inputs do not have the number and the sizes of the network's";
    const uint32_t count = ABOUT->input_count;
    float **const copies = calloc(count + 1, sizeof *copies);
    const char *wrong = !copies ? NO_MEMORY : (uint32_t)given != count ? misfit : NULL;
    for (uint32_t at = 0; at < count && !wrong; ++at) {
        const jfloatArray input = (*env)->GetObjectArrayElement(env, inputs, (jsize)at);
        const size_t values = ABOUT->inputs[at].count;
        if (!input || (*env)->GetArrayLength(env, input) != (jsize)values) wrong = misfit;
        else if (!(copies[at] = malloc(values * sizeof(float) + 1))) wrong = NO_MEMORY;
        else (*env)->GetFloatArrayRegion(env, input, 0, (jsize)values, copies[at]);
        (*env)->DeleteLocalRef(env, input);
    }
    failed(env, wrong ? wrong : convloom_forward(SELF->network, (const float *const *)copies));
    for (uint32_t at = 0; copies && at < count; ++at) free(copies[at]);
    free(copies);
}

METHOD(jdoubleArray, found, jlong handle, jint index) {
    const convloom_found *const each = SELF->results.found + index;
    const jsize extras = each->corners ? 8 : 3 * (jsize)SELF->results.keypoint_count;
    const double own[] = {each->index,     each->score,    each->xyxy[0],   each->xyxy[1],
                          each->xyxy[2],   each->xyxy[3],  each->window[0], each->window[1],
                          each->window[2], each->window[3]};
    const jsize count = sizeof own / sizeof *own;
    const jdoubleArray array = (*env)->NewDoubleArray(env, count + extras);
    if (!array) return NULL;
    (*env)->SetDoubleArrayRegion(env, array, 0, count, own);
    if (extras)
        (*env)->SetDoubleArrayRegion(env, array, count, extras,
                                     each->corners ? each->corners : each->keypoints);
    return array;
}

METHOD(jbyteArray, label, jlong handle, jint index) {
    if (failed(env, (uint32_t)index < ABOUT->class_count ? NULL : "the network has no such class"))
        return NULL;
    return new_text(env, ABOUT->labels[index]);
}

METHOD(jbyteArray, mask, jlong handle, jint box) {
    const int32_t *const window = SELF->results.found[box].window;
    const size_t width = (size_t)(window[2] - window[0]);
    const jbyteArray array = new_bytes(env, NULL, width * (size_t)(window[3] - window[1]));
    jbyte *const mask = array ? (*env)->GetByteArrayElements(env, array, NULL) : NULL;
    if (!mask) return NULL;
    convloom_mask(SELF->network, (uint32_t)box, (uint8_t *)mask, width);
    (*env)->ReleaseByteArrayElements(env, array, mask, 0);
    return array;
}

METHOD(jintArray, classes, jlong handle) {
    const jintArray array = new_ints(env, NULL, (size_t)SELF->results.width * SELF->results.height);
    jint *const classes = array ? (*env)->GetIntArrayElements(env, array, NULL) : NULL;
    if (!classes) return NULL;
    convloom_classes(SELF->network, (int32_t *)classes);
    (*env)->ReleaseIntArrayElements(env, array, classes, 0);
    return array;
}

METHOD(jbyteArray, text, jlong handle) { return new_text(env, SELF->results.text); }

METHOD(jint, outputCount, jlong handle) { return (jint)ABOUT->output_count; }

METHOD(jbyteArray, outputName, jlong handle, jint index) {
    return new_text(env, ABOUT->outputs[index].name);
}

METHOD(jintArray, outputShape, jlong handle, jint index) {
    return new_ints(env, ABOUT->outputs[index].shape, ABOUT->outputs[index].rank);
}

METHOD(jfloatArray, output, jlong handle, jint index) {
    convloom_tensor output;
    if (failed(env, convloom_output(SELF->network, (uint32_t)index, &output))) return NULL;
    return new_floats(env, output.values, output.count);
}
