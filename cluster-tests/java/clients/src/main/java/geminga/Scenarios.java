package geminga;

import static java.util.Map.entry;

import geminga.admin.AutoCreation;
import geminga.admin.Brokers;
import geminga.admin.Cursors;
import geminga.admin.EncryptionRequired;
import geminga.admin.Grants;
import geminga.admin.InheritedPolicies;
import geminga.admin.NamespaceCalls;
import geminga.admin.NamespacePolicies;
import geminga.admin.Rates;
import geminga.admin.SchemaPolicyEffects;
import geminga.admin.SchemaRoutes;
import geminga.admin.Stats;
import geminga.admin.StoragePolicyEffects;
import geminga.admin.StoredMessages;
import geminga.admin.Subscriptions;
import geminga.admin.Tenants;
import geminga.admin.Topics;
import geminga.classic.ClassicConsumers;
import geminga.classic.ClassicProducers;
import geminga.crossing.Receive;
import geminga.crossing.Send;
import geminga.defining.IdleClose;
import geminga.defining.InterruptedChunks;
import geminga.defining.Migration;
import geminga.defining.Timestamps;
import geminga.failover.OwnerKilled;
import geminga.messaging.AccessModes;
import geminga.messaging.Acknowledgements;
import geminga.messaging.Compaction;
import geminga.messaging.DeadLetters;
import geminga.messaging.Delays;
import geminga.messaging.KeyShared;
import geminga.messaging.NonPersistent;
import geminga.messaging.Partitions;
import geminga.messaging.Patterns;
import geminga.messaging.Publishing;
import geminga.messaging.Readers;
import geminga.messaging.Seeking;
import geminga.messaging.SubscriptionTypes;
import geminga.schemas.AvroEvolution;
import geminga.schemas.KeyValues;
import geminga.schemas.ProtobufNative;
import geminga.schemas.SchemaRefusals;
import geminga.schemas.SimpleSchemas;
import geminga.secured.Credentials;
import geminga.secured.Permissions;
import geminga.secured.SignIn;
import geminga.support.Group;
import geminga.transactions.Acks;
import geminga.transactions.Routes;
import geminga.transactions.Sends;
import java.util.List;
import java.util.Map;
import java.util.TreeSet;

/** Runs one group of scenarios against a cluster. Usage: {@code Scenarios GROUP [PREFIX]}. */
public final class Scenarios {
  private static final Map<String, Group> GROUPS = Map.ofEntries(
      entry("messaging", Group.concurrent(
          SubscriptionTypes.class, KeyShared.class, Acknowledgements.class, Publishing.class,
          AccessModes.class, Partitions.class, DeadLetters.class, Delays.class, Readers.class,
          Seeking.class, Compaction.class, Patterns.class, NonPersistent.class)),
      entry("schemas", Group.concurrent(
          SimpleSchemas.class, AvroEvolution.class, ProtobufNative.class, KeyValues.class,
          SchemaRefusals.class)),
      entry("admin", Group.concurrent(
          Rates.class, Stats.class, Brokers.class, Tenants.class, NamespaceCalls.class,
          Grants.class, Topics.class, Subscriptions.class, Cursors.class, StoredMessages.class,
          InheritedPolicies.class, NamespacePolicies.class, StoragePolicyEffects.class,
          AutoCreation.class, SchemaPolicyEffects.class, EncryptionRequired.class,
          SchemaRoutes.class)),
      entry("transactions", Group.concurrent(Sends.class, Acks.class, Routes.class)),
      entry("classic", Group.concurrent(ClassicProducers.class, ClassicConsumers.class)),
      entry("secured", Group.concurrent(Credentials.class, Permissions.class)),
      entry("sign-in", Group.concurrent(SignIn.class)),
      entry("failover", Group.sequential(OwnerKilled.class)),
      entry("defining", Group.sequential(
          Timestamps.class, IdleClose.class, InterruptedChunks.class, Migration.class)),
      entry("send", Group.concurrent(Send.class)),
      entry("receive", Group.concurrent(Receive.class)));

  private Scenarios() {}

  public static void main(String[] args) throws InterruptedException {
    if (args.length == 0 || !GROUPS.containsKey(args[0])) {
      System.err.println("Name one of these groups: " + new TreeSet<>(GROUPS.keySet()));
      System.exit(2);
    }
    boolean passed = GROUPS.get(args[0]).run(List.of(args).subList(1, args.length));
    // Scenarios leave their producers and consumers open, and those have threads.
    System.exit(passed ? 0 : 1);
  }
}
