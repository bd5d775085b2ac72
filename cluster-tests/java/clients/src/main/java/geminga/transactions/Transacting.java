package geminga.transactions;

import static geminga.support.Check.await;
import static geminga.support.Messages.flushed;
import static java.util.concurrent.TimeUnit.MINUTES;

import geminga.support.Cluster;
import geminga.support.Fixture;
import java.util.List;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.transaction.Transaction;

/** What the scenarios of transactions start with. */
abstract class Transacting extends Fixture {
  Transacting() {
    super(Cluster.transactingClient());
  }

  final Transaction begin() throws Exception {
    return await(client.newTransaction().withTransactionTimeout(10, MINUTES).build());
  }

  /** Returns a new transaction that has sent these, and is still open. */
  final Transaction sending(Producer<String> producer, List<String> values) throws Exception {
    Transaction transaction = begin();
    var sends =
        values.stream().map(it -> producer.newMessage(transaction).value(it).sendAsync()).toList();
    flushed(producer, sends);
    return transaction;
  }
}
