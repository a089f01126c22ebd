// Sums IMAGE NET...: for each network, sums of what the Java binding gives.
import convloom.Image;
import convloom.Network;
import convloom.Results;
import java.io.File;
import java.nio.ByteBuffer;
import java.nio.file.Paths;
import java.util.Arrays;
import javax.imageio.ImageIO;

public class Sums {
    static void refused(Class<?> kind, Runnable call) {
        try {
            call.run();
        } catch (RuntimeException error) {
            if (kind.isInstance(error)) return;
        }
        throw new AssertionError("no " + kind);
    }

    static double sum(double[][] rows) {
        return rows == null ? 0 : Arrays.stream(rows).flatMapToDouble(Arrays::stream).sum();
    }

    public static void main(String[] words) throws Exception {
        Image image = Image.of(ImageIO.read(new File(words[0])));
        refused(Network.Failure.class, () -> new Network(new byte[99], new Network.Options()));
        refused(IllegalArgumentException.class, () -> new Image(ByteBuffer.allocate(11), 2, 2, 0, Image.Format.RGB));
        for (int at = 1; at < words.length; at++) {
            Network network = new Network(Paths.get(words[at]));
            Network.Limits limits = new Network.Limits();
            refused(Network.Failure.class, () -> network.collect(limits));
            refused(Network.Failure.class, () -> network.forward(new float[5]));
            network.predict(new Image(ByteBuffer.allocate(8), 2, 2, 0, Image.Format.YUYV), limits);
            if (network.forward(new float[3 * 32 * 48]).isEmpty()) throw new AssertionError();
            limits.threshold = 0.3;
            limits.top = 4;
            network.submit(image);
            Results results = network.collect(limits);
            double total = results.text == null ? 0 : results.text.getBytes("UTF-8").length;
            if (results.classes != null) total += Arrays.stream(results.classes).sum();
            results.labels.addAll(results.boxes);
            for (Results.Label each : results.labels) total += each.score * each.index + each.label.getBytes("UTF-8").length;
            for (Results.Tensor output : results.outputs) {
                total += Arrays.stream(output.shape).sum();
                for (float value : output.values) total += value;
            }
            for (Results.Box box : results.boxes) {
                total += Arrays.stream(box.xyxy).sum() + sum(box.keypoints) + sum(box.corners);
                for (byte pixel : box.mask == null ? new byte[0] : box.mask) total += pixel;
            }
            System.out.println(total);
            network.close();
            network.close();
            refused(IllegalStateException.class, () -> network.submit(image));
        }
    }
}
