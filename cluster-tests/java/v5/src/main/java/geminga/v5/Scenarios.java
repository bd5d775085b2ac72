package geminga.v5;

import geminga.support.Group;
import java.util.List;
import java.util.Map;

/** Runs one group of scenarios with Pulsar 5's clients. Usage: {@code Scenarios GROUP}. */
public final class Scenarios {
  private static final Map<String, Group> GROUPS = Map.of(
      "messaging", new Group(
          4, List.of(Producers.class, Streams.class, Queues.class, Checkpoints.class)),
      "admin", Group.concurrent(Routes.class),
      "transactions", Group.concurrent(Transactions.class),
      "failover", Group.sequential(OwnerKilled.class),
      "secured", Group.concurrent(Queues.class),
      "crossing", Group.concurrent(Crossing.class));

  private Scenarios() {}

  public static void main(String[] args) throws InterruptedException {
    // Scenarios leave their producers and consumers open, and those have threads.
    System.exit(GROUPS.get(args[0]).run(List.of()) ? 0 : 1);
  }
}
