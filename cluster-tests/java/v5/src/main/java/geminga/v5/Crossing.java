package geminga.v5;

import geminga.support.Scenario;
import org.apache.pulsar.client.api.v5.Checkpoint;
import org.apache.pulsar.client.api.v5.schema.Schema;

/** Reads what the SDK has sent to {@code crossing}, and sends each back with 3 added. */
public final class Crossing {
  private static final int MESSAGES = 300;

  @Scenario
  public void echo() throws Exception {
    var consumer = Fixture.client().newCheckpointConsumer(Schema.bytes()).topic("crossing")
        .startPosition(Checkpoint.earliest()).create();
    var producer = Fixture.client().newProducer(Schema.bytes()).topic("crossing").create();
    for (int echoed = 0; echoed < MESSAGES; ) {
      var message = Fixture.present(consumer.receive(Fixture.DEADLINE));
      if (message.value()[0] < '3') {
        byte[] next = {(byte) (message.value()[0] + 3)};
        producer.async().newMessage().key(message.key().orElseThrow()).value(next).send();
        echoed++;
      }
    }
    producer.async().flush().join();
  }
}
