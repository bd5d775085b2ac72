package geminga.crossing;

import static java.nio.charset.StandardCharsets.UTF_8;

import geminga.support.AvroRecords;
import java.util.Map;
import org.apache.pulsar.common.schema.SchemaInfo;

/** The messages that every language's client sends, and expects from every other. */
final class Agreed {
  static final int PLAIN_COUNT = 100;
  static final int CHUNKED_COUNT = 3;
  static final int AVRO_COUNT = 10;
  static final SchemaInfo ORDER = AvroRecords.defined(
      """
      {"type":"record","name":"Order","namespace":"shop","fields":[{"name":"id","type":"long"},\
      {"name":"item","type":["null","string"],"default":null},{"name":"price","type":"int"}]}\
      """);

  private Agreed() {}

  static byte[] plainPayload(int n) {
    return ("message " + n).getBytes(UTF_8);
  }

  static String key(int n) {
    return "key-" + n % 5;
  }

  static Map<String, String> properties(int n) {
    return Map.of("n", Integer.toString(n));
  }

  static long eventTime(int n) {
    return 1000 + n;
  }

  static byte[] chunkedPayload(int n) {
    byte[] payload = new byte[2_500_000];
    for (int i = 0; i < payload.length; i++) {
      payload[i] = (byte) ((i * 31 + n) % 251);
    }
    return payload;
  }

  static Map<String, Object> order(int n) {
    return Map.of("id", (long) n, "item", "naïve " + n, "price", 100 + n);
  }
}
