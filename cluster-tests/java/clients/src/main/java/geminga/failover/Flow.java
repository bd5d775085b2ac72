package geminga.failover;

import static geminga.support.Check.DEADLINE_SECONDS;
import static geminga.support.Check.await;
import static geminga.support.Check.check;
import static geminga.support.Threads.inBackground;
import static java.util.concurrent.TimeUnit.SECONDS;

import geminga.support.Harness;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.function.IntFunction;
import org.apache.pulsar.client.api.MessageId;

/** Sends without a pause from before a kill until after it, so that some are always in flight. */
final class Flow {
  private final int eachSide;
  private final Semaphore room;
  private final List<CompletableFuture<MessageId>> sends = new ArrayList<>();

  /** At least {@code eachSide} messages go before the kill, and as many after. */
  Flow(int eachSide, int inFlight) {
    this.eachSide = eachSide;
    this.room = new Semaphore(inFlight);
  }

  /** Returns the count of messages, once all have receipts and the node is back. */
  int throughKillOf(String topic, IntFunction<CompletableFuture<MessageId>> send) throws Exception {
    sendMany(send);
    Future<Void> kill = inBackground(() -> Harness.killOwnerOf(topic));
    while (!kill.isDone()) {
      sendOne(send);
    }
    kill.get();
    sendMany(send);
    for (var receipt : sends) {
      await(receipt);
    }
    Harness.waitForAllNodes();
    return sends.size();
  }

  private void sendMany(IntFunction<CompletableFuture<MessageId>> send) throws Exception {
    for (int n = 0; n < eachSide; n++) {
      sendOne(send);
    }
  }

  private void sendOne(IntFunction<CompletableFuture<MessageId>> send) throws Exception {
    check(room.tryAcquire(DEADLINE_SECONDS, SECONDS), "receipts stopped at " + sends.size());
    sends.add(send.apply(sends.size()).whenComplete((id, failure) -> room.release()));
  }
}
