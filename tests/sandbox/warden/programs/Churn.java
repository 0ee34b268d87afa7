import java.nio.file.*;
import java.util.concurrent.atomic.AtomicInteger;
import sun.misc.Signal;

/** Creates, renames and deletes while signals arrive. Any error ends it. */
class Churn {
    public static void main(String[] args) throws Exception {
        var signals = new AtomicInteger();
        Signal.handle(new Signal("ALRM"), signal -> signals.incrementAndGet());
        var loop = "while kill -ALRM " + ProcessHandle.current().pid() + "; do sleep 0.002; done";
        var sender = new ProcessBuilder("sh", "-c", loop).start();
        for (long end = System.currentTimeMillis() + 2000; System.currentTimeMillis() < end; ) {
            Files.writeString(Path.of("a"), "x");
            Files.move(Path.of("a"), Path.of("b"));
            Files.delete(Path.of("b"));
        }
        sender.destroy();
        System.out.println(signals);
    }
}
