package convloom;

import java.awt.image.BufferedImage;
import java.awt.image.ColorModel;
import java.nio.ByteBuffer;

/** A frame's pixels, from the buffer's position on. A direct buffer is read in place. */
public final class Image {
    /** YUYV is a camera's: BT.601 with limited range, and an even width. */
    public enum Format { RGB, BGR, YUYV }

    final ByteBuffer pixels;
    final int width, height, strideBytes;
    final Format format;

    /** A stride of 0 means that there is no gap between rows. */
    public Image(ByteBuffer pixels, int width, int height, int strideBytes, Format format) {
        long rowBytes = (long) width * (format == Format.YUYV ? 2 : 3);
        long stride = strideBytes == 0 ? rowBytes : strideBytes;
        if (width < 1 || height < 1 || stride < rowBytes || rowBytes > pixels.remaining()
            || (height - 1) * stride + rowBytes > pixels.remaining()) {
            throw new IllegalArgumentException(pixels.remaining()
                + " bytes do not hold an image of " + width + " x " + height
                + " with a stride of " + stride);
        }
        this.pixels = pixels.slice();
        this.width = width;
        this.height = height;
        this.strideBytes = (int) stride;
        this.format = format;
    }

    /** The image as RGB. What is transparent lies on white, as in convloom's Python. */
    public static Image of(BufferedImage image) {
        if (image == null)
            throw new IllegalArgumentException("there is no image: ImageIO could not read it");
        int width = image.getWidth(), height = image.getHeight();
        // getRGB would take grey levels for linear light, and brighten them.
        ColorModel model = image.getColorModel();
        boolean grey = model.getNumColorComponents() == 1;
        int most = (1 << model.getComponentSize(0)) - 1;
        ByteBuffer pixels = ByteBuffer.allocateDirect(Math.multiplyExact(3 * width, height));
        int[] row = new int[width];
        for (int y = 0, at = 0; y < height; y++) {
            image.getRGB(0, y, width, 1, row, 0, width);
            for (int x = 0; x < width; x++) {
                int alpha = row[x] >>> 24;
                for (int shift = 16; shift >= 0; shift -= 8) {
                    int level = grey
                        ? (image.getRaster().getSample(x, y, 0) * 255 + most / 2) / most
                        : row[x] >> shift & 255;
                    pixels.put(at++, (byte) ((level * alpha + 255 * (255 - alpha) + 127) / 255));
                }
            }
        }
        return new Image(pixels, width, height, 0, Format.RGB);
    }
}
