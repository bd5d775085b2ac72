package geminga.support;

import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.Arrays;
import java.util.Collection;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.function.Predicate;
import org.apache.pulsar.client.admin.PulsarAdminException;

/** Assertions, and waits that fail at a deadline. */
public final class Check {
  /** Generous, since only a failure waits this long. {@code -Ddeadline=SECONDS} changes it. */
  public static final int DEADLINE_SECONDS = Integer.getInteger("deadline", 60);

  private static final int POLL_MILLIS = 50;

  private Check() {}

  public static void check(boolean holds, String otherwise) {
    if (!holds) {
      throw new AssertionError(otherwise);
    }
  }

  /** Arrays are compared by their contents. */
  public static void equal(String what, Object expected, Object actual) {
    if (!Objects.deepEquals(expected, actual)) {
      throw new AssertionError(what + ": expected " + show(expected) + ", got " + show(actual));
    }
  }

  /** Order does not count, but repeats do. */
  public static void sameItems(
      String what, Collection<String> expected, Collection<String> actual) {
    equal(what, expected.stream().sorted().toList(), actual.stream().sorted().toList());
  }

  public static void between(String what, double least, double most, double actual) {
    check(least <= actual && actual <= most,
        "%s: expected %.1f to %.1f, got %.1f".formatted(what, least, most, actual));
  }

  /** Returns the refusal, which may be the cause of what was thrown. */
  public static <E extends Exception> E refused(String what, Class<E> expected, Action action) {
    try {
      action.run();
    } catch (Exception thrown) {
      for (Throwable cause = thrown; cause != null; cause = cause.getCause()) {
        if (expected.isInstance(cause)) {
          return expected.cast(cause);
        }
      }
      throw new AssertionError(
          what + ": expected " + expected.getSimpleName() + ", got " + thrown, thrown);
    }
    throw new AssertionError(what + ": expected " + expected.getSimpleName() + ", but it worked");
  }

  public static void refusedWithStatus(String what, int status, Action action) {
    PulsarAdminException refusal = refused(what, PulsarAdminException.class, action);
    equal(what + " (" + refusal.getMessage() + ")", status, refusal.getStatusCode());
  }

  /** Returns the first reading that meets the condition. */
  public static <T> T eventually(String what, Callable<T> read, Predicate<T> condition)
      throws Exception {
    long deadline = System.nanoTime() + SECONDS.toNanos(DEADLINE_SECONDS);
    while (true) {
      T reading = read.call();
      if (condition.test(reading)) {
        return reading;
      }
      check(System.nanoTime() < deadline, "waited in vain for " + what + ", got " + show(reading));
      Thread.sleep(POLL_MILLIS);
    }
  }

  public static void eventuallyEqual(String what, Object expected, Callable<?> read)
      throws Exception {
    eventually(what + " to be " + show(expected), read, actual -> Objects.equals(expected, actual));
  }

  /** For a policy or a grant, which reaches the nodes some time after the call that set it. */
  public static void eventuallyRefused(
      String what, Class<? extends Exception> refusal, Action action) throws Exception {
    eventuallyEqual("the refusal of " + what, true, () -> isRefused(refusal, action));
  }

  /** The opposite of {@link #eventuallyRefused}. Any other exception is a failure. */
  public static void eventuallyAllowed(
      String what, Class<? extends Exception> refusal, Action action) throws Exception {
    eventuallyEqual("the refusal of " + what, false, () -> isRefused(refusal, action));
  }

  public static <T> T await(Future<T> future) throws Exception {
    return future.get(DEADLINE_SECONDS, SECONDS);
  }

  private static boolean isRefused(Class<? extends Exception> refusal, Action action)
      throws Exception {
    try {
      action.run();
      return false;
    } catch (Exception thrown) {
      if (refusal.isInstance(thrown)) {
        return true;
      }
      throw thrown;
    }
  }

  private static String show(Object value) {
    return value instanceof byte[] bytes
        ? bytes.length + " bytes with hash " + Arrays.hashCode(bytes)
        : String.valueOf(value);
  }
}
