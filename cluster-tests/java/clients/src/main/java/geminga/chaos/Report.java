package geminga.chaos;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.util.Arrays;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.MessageIdAdv;

/** The lines of JSON that the chaos runner reads. A library for them would slow the start. */
public final class Report {
  private Report() {}

  public static void failure(Throwable failure) {
    print("{\"error\":" + quote(failure.toString()) + "}");
  }

  public static void started() {
    print("{}");
  }

  /** Of a send, which has either an id or a failure. */
  public static void outcome(long token, MessageId id, Throwable failure) {
    String outcome =
        failure == null ? "\"id\":" + describe(id) : "\"error\":" + quote(failure.toString());
    print("{\"token\":" + token + "," + outcome + "}");
  }

  public static void message(long token, MessageId id, byte[] payload) {
    print("{\"token\":" + token + ",\"id\":" + describe(id)
        + ",\"payload\":" + quote(new String(payload, ISO_8859_1)) + "}");
  }

  /** The receipt of a resend that was dropped as a duplicate has no id. */
  private static String describe(MessageId messageId) {
    var id = (MessageIdAdv) messageId;
    if (id.getLedgerId() < 0 || id.getEntryId() < 0) {
      return "null";
    }
    return Arrays.toString(new long[] {
        Math.max(id.getPartitionIndex(), 0),
        id.getLedgerId(),
        id.getEntryId(),
        Math.max(id.getBatchIndex(), 0)});
  }

  /** The result is ASCII, so the locale's encoding does not matter. */
  private static String quote(String text) {
    var quoted = new StringBuilder(text.length() + 2).append('"');
    for (char c : text.toCharArray()) {
      if (c < ' ' || c > '~' || c == '"' || c == '\\') {
        quoted.append("\\u%04x".formatted((int) c));
      } else {
        quoted.append(c);
      }
    }
    return quoted.append('"').toString();
  }

  private static synchronized void print(String line) {
    System.out.println(line);
    System.out.flush();
  }
}
