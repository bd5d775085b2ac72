package geminga.transactions;

import static geminga.support.Check.await;
import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.refused;
import static geminga.support.Check.refusedWithStatus;
import static geminga.support.Messages.next;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import geminga.support.Scenario;
import java.util.List;
import java.util.Set;
import org.apache.pulsar.client.admin.Transactions;
import org.apache.pulsar.client.api.transaction.Transaction;
import org.apache.pulsar.client.api.transaction.TransactionCoordinatorClientException.InvalidTxnStatusException;
import org.apache.pulsar.client.api.transaction.TxnID;
import org.apache.pulsar.client.impl.MessageIdImpl;

/** The admin client's calls on transactions. */
public final class Routes extends Transacting {
  private final Transactions routes = admin.transactions();

  @Scenario
  public void thereIsOneCoordinator() throws Exception {
    begin();
    equal("the coordinators", 1, routes.listTransactionCoordinators().size());
    equal("those with stats", Set.of(0), routes.getCoordinatorStats().keySet());
    var stats = routes.getCoordinatorStatsById(0);
    check(stats.state.equals("Ready") && stats.ongoingTxnSize > 0, "its stats are " + stats);
    refusedWithStatus("another's stats", 404, () -> routes.getCoordinatorStatsById(1));
  }

  @Scenario
  public void anOpenTransactionIsShownAndAborted() throws Exception {
    final var last = (MessageIdImpl) fillBacklog(1).get(0);
    var consumer = consumer().subscribe();
    Transaction transaction = sending(producer().create(), List.of("undone"));
    await(consumer.acknowledgeCumulativeAsync(next(consumer).getMessageId(), transaction));
    TxnID id = transaction.getTxnID();

    var shown = routes.getTransactionMetadata(id);
    equal("the status", "OPEN", shown.status);
    equal("where it has sent", Set.of(topic), shown.producedPartitions.keySet());
    equal("where it has acked", Set.of(SUBSCRIPTION), shown.ackedPartitions.get(topic).keySet());
    check(routes.getSlowTransactions(0, MILLISECONDS).containsKey(id.toString()), "it is not slow");
    String position = last.getLedgerId() + ":" + last.getEntryId();
    var buffer = routes.getTransactionBufferStats(topic);
    equal("the last that can be read", position, buffer.maxReadPosition);
    equal("those with sends", 1L, buffer.ongoingTxnSize);
    equal("its start", last.getLedgerId() + ":" + (last.getEntryId() + 1),
        routes.getTransactionInBufferStats(id, topic).startPosition);
    equal("those with acks", 1L, routes.getPendingAckStats(topic, SUBSCRIPTION).ongoingTxnSize);
    equal("its ack", position,
        routes.getTransactionInPendingAckStats(id, topic, SUBSCRIPTION).cumulativeAckPosition);

    routes.abortTransaction(id);
    equal("its abort", true, routes.getTransactionInBufferStats(id, topic).aborted);
    refused("its commit", InvalidTxnStatusException.class, () -> await(transaction.commit()));
    consumer.close();
    equal("what is left", List.of("0"), backlog());
    refusedWithStatus("an unknown one", 404, () -> routes.getTransactionMetadata(new TxnID(0, 7)));
  }
}
