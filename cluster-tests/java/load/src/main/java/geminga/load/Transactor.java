package geminga.load;

import java.util.List;

/** One thread's way to two topics, with one transaction at a time. Any failure is thrown. */
interface Transactor {
  List<String> TOPICS = List.of("left", "right");
  int LINGER_MILLIS = 1;
  int BATCH_BYTES = 1 << 20;

  void begin() throws Exception;

  /** {@code topic} is a place in {@link #TOPICS}. */
  void send(int topic, byte[] payload);

  /** Waits for the receipts too. */
  void commit() throws Exception;
}
