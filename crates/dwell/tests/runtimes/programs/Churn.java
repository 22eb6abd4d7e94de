// Loads classes that differ in nothing but their names, and unloads each at once, so that the next
// takes its addresses. Each runs in a thread of its own name.
import java.nio.charset.StandardCharsets;
import java.util.concurrent.locks.LockSupport;

public class Churn extends ClassLoader {
    public static class Job000 implements Runnable {
        static long sink;

        static void spin() {
            for (int turn = 0; turn < 100; turn++) sink = sink * 31 + turn;
        }

        public void run() {
            for (long end = System.nanoTime() + 6_000_000; System.nanoTime() < end; ) spin();
            LockSupport.parkNanos(1_000_000);
        }
    }

    static void runOnce(String template, String name) throws Exception {
        byte[] bytes = template.replace("Job000", name).getBytes(StandardCharsets.ISO_8859_1);
        Class<?> job = new Churn().defineClass(null, bytes, 0, bytes.length);
        Thread thread = new Thread((Runnable) job.getConstructor().newInstance(), name);
        thread.start();
        thread.join();
    }

    public static void main(String[] arguments) throws Exception {
        byte[] bytes = Churn.class.getResourceAsStream("Churn$Job000.class").readAllBytes();
        for (int number = 100; number < 160; number++) {
            runOnce(new String(bytes, StandardCharsets.ISO_8859_1), "Job" + number);
            System.gc();
        }
    }
}
