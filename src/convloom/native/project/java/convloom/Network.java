package convloom;

import java.awt.image.BufferedImage;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;

/**
 * A network that convloom has exported. One for a board takes Linux's accelerator as it opens.
 * Calls from several threads take turns.
 */
public final class Network implements AutoCloseable {
    /** What the library refuses, with its reason. */
    public static final class Failure extends RuntimeException {
        private static final long serialVersionUID = 1;

        Failure(byte[] message) {
            super(utf8(message));
        }
    }

    /** Which results to keep. A negative fraction and a top of 0 stand for the head's own. */
    public static final class Limits {
        public double threshold = -1, nms = -1;
        public int top;
    }

    /** As convloom_options of convloom_network.h. A zero stands for the default. */
    public static final class Options {
        public int maxResults, maxSide, threads;
    }

    // As convloom_kind, and as the numbers that convloom_java.c gives for a frame and for a box.
    private static final int OUTPUTS = 0, LABELS = 1, CLASSES = 3, TEXT = 4;
    private static final int KIND = 0, COUNT = 1, POINTS = 2, MASKS = 3, CYCLES = 4;
    private static final int INDEX = 0, SCORE = 1, XYXY = 2, WINDOW = 6, EXTRAS = 10;

    static {
        System.loadLibrary("convloom_java");
    }

    private long handle;

    public Network(Path file) throws IOException {
        this(Files.readAllBytes(file), new Options());
    }

    public Network(byte[] data, Options options) {
        if (Math.min(options.maxResults, Math.min(options.maxSide, options.threads)) < 0) {
            throw new IllegalArgumentException("no option can be negative");
        }
        handle = open(data, data.length, options.maxResults, options.maxSide, options.threads);
    }

    public Results predict(BufferedImage image) {
        return predict(Image.of(image), new Limits());
    }

    public synchronized Results predict(Image image, Limits limits) {
        return results(collect(opened(), direct(image), image.width, image.height,
            image.strideBytes, image.format.ordinal(), limits.threshold, limits.nms, top(limits)));
    }

    /** For a stream: submit the next frame, and then collect the one before it. */
    public synchronized void submit(Image image) {
        submit(opened(), direct(image), image.width, image.height, image.strideBytes,
            image.format.ordinal());
    }

    public synchronized Results collect(Limits limits) {
        return results(
            collect(opened(), null, 0, 0, 0, 0, limits.threshold, limits.nms, top(limits)));
    }

    /** The outputs for the network's own inputs, with no resizing and no head. */
    public synchronized List<Results.Tensor> forward(float[]... inputs) {
        Results results = new Results();
        forward(opened(), inputs, inputs.length);
        addOutputs(results);
        return results.outputs;
    }

    /** The name of a class. */
    public synchronized String label(int index) {
        return utf8(label(opened(), index));
    }

    @Override
    public synchronized void close() {
        if (handle != 0) close(handle);
        handle = 0;
    }

    private long opened() {
        if (handle == 0) throw new IllegalStateException("the network is closed");
        return handle;
    }

    private static int top(Limits limits) {
        if (limits.top < 0) throw new IllegalArgumentException("top cannot be negative");
        return limits.top;
    }

    private static ByteBuffer direct(Image image) {
        ByteBuffer pixels = image.pixels;
        return pixels.isDirect()
            ? pixels
            : ByteBuffer.allocateDirect(pixels.remaining()).put(pixels.duplicate());
    }

    private Results results(double[] frame) {
        Results results = new Results();
        results.cycles = (long) frame[CYCLES];
        for (int at = 0; at < frame[COUNT]; at++) {
            double[] found = found(handle, at);
            Results.Label each =
                frame[KIND] == LABELS ? new Results.Label() : box(frame, found, at);
            each.index = (int) found[INDEX];
            each.label = label(each.index);
            each.score = found[SCORE];
            if (frame[KIND] == LABELS) results.labels.add(each);
            else results.boxes.add((Results.Box) each);
        }
        if (frame[KIND] == CLASSES) results.classes = classes(handle);
        if (frame[KIND] == TEXT) results.text = utf8(text(handle));
        if (frame[KIND] == OUTPUTS) addOutputs(results);
        return results;
    }

    private Results.Box box(double[] frame, double[] found, int at) {
        Results.Box box = new Results.Box();
        box.xyxy = Arrays.copyOfRange(found, XYXY, WINDOW);
        box.window = Arrays.stream(found, WINDOW, EXTRAS).mapToInt(side -> (int) side).toArray();
        if (frame[MASKS] != 0) box.mask = mask(handle, at);
        if (frame[POINTS] > 0) box.keypoints = rows(found, 3);
        else if (found.length > EXTRAS) box.corners = rows(found, 2);
        return box;
    }

    private static double[][] rows(double[] found, int width) {
        double[][] rows = new double[(found.length - EXTRAS) / width][];
        Arrays.setAll(
            rows, at -> Arrays.copyOfRange(found, EXTRAS + at * width, EXTRAS + (at + 1) * width));
        return rows;
    }

    private void addOutputs(Results results) {
        for (int at = 0; at < outputCount(handle); at++) {
            Results.Tensor tensor = new Results.Tensor();
            tensor.name = utf8(outputName(handle, at));
            tensor.shape = outputShape(handle, at);
            tensor.values = output(handle, at);
            results.outputs.add(tensor);
        }
    }

    // JNI's own strings are not UTF-8 beyond U+FFFF.
    private static String utf8(byte[] text) {
        return new String(text, StandardCharsets.UTF_8);
    }

    private static native long open(
        byte[] data, int bytes, int maxResults, int maxSide, int threads);
    private static native void close(long handle);
    private static native void submit(
        long handle, ByteBuffer pixels, int width, int height, int stride, int format);
    private static native double[] collect(long handle, ByteBuffer pixels, int width, int height,
        int stride, int format, double threshold, double nms, int top);
    private static native void forward(long handle, float[][] inputs, int count);
    private static native double[] found(long handle, int index);
    private static native byte[] label(long handle, int index);
    private static native byte[] mask(long handle, int box);
    private static native int[] classes(long handle);
    private static native byte[] text(long handle);
    private static native int outputCount(long handle);
    private static native byte[] outputName(long handle, int index);
    private static native int[] outputShape(long handle, int index);
    private static native float[] output(long handle, int index);
}
