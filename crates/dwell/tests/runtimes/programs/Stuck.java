// Has a thread that waits for a monitor, one that holds it and sleeps, and one that runs.
public class Stuck {
    static final Object LEDGER = new Object();
    static volatile long sink;

    static void updateLedger() {
        synchronized (LEDGER) {
            sink = 0;
        }
    }

    static void spin() {
        while (true) sink++;
    }

    public static void main(String[] arguments) throws InterruptedException {
        new Thread(Stuck::spin, "a spinner with a long name").start();
        Thread clerk = new Thread(Stuck::updateLedger, "the clerk of the ledger");
        synchronized (LEDGER) {
            clerk.start();
            while (clerk.getState() != Thread.State.BLOCKED || sink < 10_000_000) Thread.yield();
            System.out.println("waiting");
            Thread.sleep(Long.MAX_VALUE);
        }
    }
}
