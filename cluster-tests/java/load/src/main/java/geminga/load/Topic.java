package geminga.load;

import java.io.Closeable;
import java.io.IOException;
import java.util.function.Consumer;

/** What the workloads need of a client. Its producer is attached to every partition. */
interface Topic extends Closeable {
  String NAME = "load";
  /** Room for an open batch on each of a thousand partitions, and for those in flight. */
  int BUFFER_BYTES = 256 << 20;

  /** Kafka takes a connection's requests one by one, so one partition needs large batches. */
  static int batchBytes(int partitions) {
    return Math.min(1 << 20, BUFFER_BYTES / 4 / partitions);
  }

  /** {@code done} is given the failure, or null once the message is receipted. */
  void send(String key, byte[] payload, Consumer<Throwable> done);

  /** From the start, with a stored position. {@code received} is called on one thread. */
  void subscribe(Consumer<byte[]> received) throws IOException;
}
