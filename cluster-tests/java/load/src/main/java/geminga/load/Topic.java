package geminga.load;

import java.io.Closeable;
import java.io.IOException;
import java.util.function.Consumer;

/** What the workloads need of a client. Its producer is attached to every partition. */
interface Topic extends Closeable {
  String NAME = "load";
  /** The most that either client puts in one batch. */
  int BATCH_BYTES = 128 << 10;
  /** Room for an open batch on each of a thousand partitions, and for those in flight. */
  int BUFFER_BYTES = 256 << 20;

  /** {@code done} is given the failure, or null once the message is receipted. */
  void send(String key, byte[] payload, Consumer<Throwable> done);

  /** From the start, with a stored position. {@code received} is called on one thread. */
  void subscribe(Consumer<byte[]> received) throws IOException;
}
