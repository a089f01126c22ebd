package convloom;

import java.util.ArrayList;
import java.util.List;

/** What a network found in one image. What its head does not give is empty, or null. */
public final class Results {
    /** A class and its probability. */
    public static class Label {
        public int index;
        public String label;
        public double score;
    }

    /** A detection, in the image's pixels. */
    public static final class Box extends Label {
        /** Left, top, right and bottom. */
        public double[] xyxy;
        /** The same in whole pixels. */
        public int[] window;
        /** 1 or 0 for each pixel of the window, row by row. */
        public byte[] mask;
        /** x, y and a score for each point. */
        public double[][] keypoints;
        /** x and y for each corner of a rotated box. */
        public double[][] corners;
    }

    /** An output as the model gives it, with the last axis changing fastest. */
    public static final class Tensor {
        public String name;
        public int[] shape;
        public float[] values;
    }

    public final List<Label> labels = new ArrayList<>();
    public final List<Box> boxes = new ArrayList<>();
    public final List<Tensor> outputs = new ArrayList<>();
    /** The class of each of the image's pixels, row by row. */
    public int[] classes;
    public String text;
    /** The accelerator's. */
    public long cycles;
}
