// Prints the boxes in an image:
//   java -Djava.library.path=build/java -cp build/java/convloom.jar Detect.java NET.network IMAGE
import convloom.Network;
import convloom.Results;
import java.io.File;
import java.io.IOException;
import java.nio.file.Paths;
import java.util.Locale;
import javax.imageio.ImageIO;

public class Detect {
    public static void main(String[] words) throws IOException {
        try (Network network = new Network(Paths.get(words[0]))) {
            for (Results.Box box : network.predict(ImageIO.read(new File(words[1]))).boxes) {
                System.out.printf(Locale.ROOT, "%s %.2f %.0f %.0f %.0f %.0f%n", box.label,
                    box.score, box.xyxy[0], box.xyxy[1], box.xyxy[2], box.xyxy[3]);
            }
        }
    }
}
