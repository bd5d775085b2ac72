package geminga.messaging;

import static java.nio.charset.StandardCharsets.UTF_8;

import org.apache.pulsar.client.api.Range;
import org.apache.pulsar.common.util.Murmur3_32Hash;

/** Where the client expects a key to fall among the hash ranges. */
final class Slots {
  private static final int COUNT = 65536;

  private Slots() {}

  static boolean holds(Range range, String key) {
    int slot = Murmur3_32Hash.getInstance().makeHash(key.getBytes(UTF_8)) % COUNT;
    return range.getStart() <= slot && slot <= range.getEnd();
  }
}
