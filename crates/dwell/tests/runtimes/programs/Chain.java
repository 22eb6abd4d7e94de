// Does little but enter and leave methods, and always in one order: main, first, second and so on.
// So a stack with a frame too many or too few is plain to see.
public class Chain {
    interface Step {
        long third(long value);
    }

    // Three kinds of receiver make the call go through a table.
    static class Red implements Step {
        public long third(long value) {
            return fourth(value, 1, 2, 3, 4, 5, 6, 7);
        }
    }

    static class Green implements Step {
        public long third(long value) {
            return fourth(value, 2, 2, 3, 4, 5, 6, 7);
        }
    }

    static class Blue implements Step {
        public long third(long value) {
            return fourth(value, 3, 2, 3, 4, 5, 6, 7);
        }
    }

    static final Step[] STEPS = {new Red(), new Green(), new Blue()};
    static final long[] FROM = new long[40], TO = new long[40];
    static long sink;

    static long first(int turn) {
        return second(turn) + 1;
    }

    static long second(int turn) {
        return STEPS[turn % 3].third(turn) + 1;
    }

    static long fourth(long value, int a, int b, int c, int d, int e, int f, int g) {
        return fifth(value + a + b + c + d + e + f + g) + 1;
    }

    static long fifth(long value) {
        if (value % 8 == 0) System.arraycopy(FROM, 0, TO, 0, (int) value % 40);
        return value;
    }

    public static void main(String[] arguments) {
        for (long end = System.nanoTime() + Long.parseLong(arguments[0]) * 1_000_000; System.nanoTime() < end; )
            for (int turn = 0; turn < 10_000; turn++) sink += first(turn);
    }
}
