package geminga.defining;

import static geminga.support.Check.eventuallyEqual;

import geminga.support.Fixture;
import org.apache.pulsar.client.admin.PulsarAdminException;

/** For a cluster that closes a topic once it has had no client for two seconds. */
abstract class ClosingFixture extends Fixture {
  /** Asking for stats does not load a topic, and a closed one has no owner. */
  final boolean isLoaded(String name) throws PulsarAdminException {
    String owner = admin.topics().getStats(name).getOwnerBroker();
    return owner != null && !owner.isEmpty();
  }

  final void waitUntilClosed(String name) throws Exception {
    eventuallyEqual("whether " + name + " is loaded", false, () -> isLoaded(name));
  }
}
