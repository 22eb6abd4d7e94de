// Waits under each kind of frame, and prints each stack as the JVM sees it.
import java.lang.StackWalker.Option;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.util.List;
import java.util.Set;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Collectors;

public class Shapes {
    static String describe(StackWalker.StackFrame frame) {
        String name = frame.getClassName().replaceAll("/0x.*", "") + "." + frame.getMethodName();
        return name + ":" + Math.max(frame.getLineNumber(), 0);
    }

    static void pause() {
        StackWalker walker = StackWalker.getInstance(Set.of(Option.SHOW_HIDDEN_FRAMES));
        String callers = walker.walk(all -> all.skip(1).map(Shapes::describe).collect(Collectors.joining(";")));
        System.out.println(callers);
        LockSupport.parkNanos(2_000_000);
    }

    static native void throughC();

    static void prüfe_帳簿_𝒳() {
        pause();
    }

    static void descend(int depth) {
        if (depth == 0) pause();
        else descend(depth - 1);
    }

    static class Tariff {
        static Tariff current = new Tariff();

        int rate() {
            return 1;
        }
    }

    static class NewTariff extends Tariff {
        int rate() {
            return 2;
        }
    }

    static long sink;
    static String tariffToLoad = "Shapes$Tariff";

    static void audit() throws Exception {
        Class.forName(tariffToLoad);
        pause();
    }

    static int round(int number) throws Exception {
        if (number % 20_000 == 0) audit();
        return number * Tariff.current.rate();
    }

    static int price(int number) throws Exception {
        return round(number) + 1;
    }

    static void bill(int orders) throws Exception {
        for (int number = 0; number < orders; number++) sink += price(number);
    }

    public static void main(String[] arguments) throws Throwable {
        System.load(arguments[0]);
        pause();
        List.of(1).forEach(item -> pause());
        prüfe_帳簿_𝒳();
        descend(200);
        // Reflection changes its way after some calls.
        for (int call = 0; call < 20; call++) Shapes.class.getDeclaredMethod("pause").invoke(null);
        MethodHandles.lookup().findStatic(Shapes.class, "pause", MethodType.methodType(void.class)).invokeExact();
        throughC();
        Thread thread = new Thread(Shapes::pause, "prüfer of all the ledgers");
        thread.start();
        thread.join();

        // These pass through each tier. The subclass then voids the code of frames that are waiting.
        for (int day = 0; day < 30; day++) bill(100_000);
        tariffToLoad = "Shapes$NewTariff";
        for (int day = 0; day < 10; day++) bill(100_000);
    }
}
