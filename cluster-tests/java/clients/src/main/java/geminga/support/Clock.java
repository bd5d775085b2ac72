package geminga.support;

/** The wall clock, by which producers and brokers stamp messages. */
public final class Clock {
  private Clock() {}

  public static long now() {
    return System.currentTimeMillis();
  }

  /** Returns a time that is after all stamps made so far, and before all that are to come. */
  public static long boundary() throws InterruptedException {
    long boundary = now() + 1;
    waitUntilAfter(boundary);
    return boundary;
  }

  public static void waitUntilAfter(long time) throws InterruptedException {
    while (now() <= time) {
      Thread.sleep(Math.max(1, time - now()));
    }
  }
}
