package geminga.spring;

import java.time.Duration;
import java.time.Instant;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Schema;
import org.springframework.boot.ApplicationArguments;
import org.springframework.boot.ApplicationRunner;
import org.springframework.boot.ExitCodeGenerator;
import org.springframework.pulsar.core.PulsarAdministration;
import org.springframework.pulsar.core.PulsarTemplate;
import org.springframework.stereotype.Component;

/** Sends through the template, and checks what becomes of each message. */
@Component
class Checks implements ApplicationRunner, ExitCodeGenerator {
  private static final int DEADLINE_SECONDS = Integer.getInteger("deadline", 60);

  private final Topics topics;
  private final Listeners listeners;
  private final PulsarTemplate<Object> template;
  private final PulsarClient client;
  private final PulsarAdministration administration;
  private int failures;

  private interface Step {
    void run() throws Exception;
  }

  Checks(Topics topics, Listeners listeners, PulsarTemplate<Object> template, PulsarClient client,
      PulsarAdministration administration) {
    this.topics = topics;
    this.listeners = listeners;
    this.template = template;
    this.client = client;
    this.administration = administration;
  }

  @Override
  public void run(ApplicationArguments arguments) {
    check("declared topics are created", this::declaredTopicsExist);
    check("a listener gets text", () -> arrives("text", "naïve"));
    check("a listener gets JSON", () -> arrives("json", new Order(7, "coffee")));
    check("the client's policy dead-letters", () -> failsUntilDead("nacked", "-sub-DLQ"));
    check("Spring's recoverer dead-letters", () -> failsUntilDead("recovered", "-sub-DLT"));
  }

  @Override
  public int getExitCode() {
    return failures == 0 ? 0 : 1;
  }

  private void declaredTopicsExist() throws Exception {
    try (var admin = administration.createAdminClient()) {
      equal("the plain topic's presence", true,
          admin.topics().getList("public/default").contains(topics.named("unused")));
      equal("the partitions", Topics.PARTITIONS,
          admin.topics().getPartitionedTopicMetadata(topics.named("recovered")).partitions);
    }
  }

  private void arrives(String listener, Object value) throws Exception {
    template.send(topics.named(listener), value);
    eventuallyEqual("what it got", List.of(value), () -> listeners.receivedBy(listener));
  }

  /** The default name of a dead-letter topic starts with that of the message's partition. */
  private void failsUntilDead(String listener, String suffix) throws Exception {
    String partition = topics.named(listener) + "-partition-1";
    var builder = client.newConsumer(Schema.STRING).topic(partition + suffix);
    try (var dead = builder.subscriptionName("undertaker").subscribe()) {
      template.send(partition, "poison");
      Message<String> letter = dead.receive(DEADLINE_SECONDS, TimeUnit.SECONDS);
      equal("the dead letter", "poison", letter == null ? null : letter.getValue());
    }
    equal("the attempts", Collections.nCopies(1 + FailureHandling.RETRIES, "poison"),
        listeners.receivedBy(listener));
  }

  private void check(String claim, Step step) {
    try {
      step.run();
      System.err.println("ok " + claim);
    } catch (Exception | AssertionError failure) {
      failures++;
      System.err.println("FAILED " + claim + ": " + failure);
    }
  }

  private static void eventuallyEqual(String what, Object expected, Callable<?> read)
      throws Exception {
    Instant deadline = Instant.now().plus(Duration.ofSeconds(DEADLINE_SECONDS));
    while (!expected.equals(read.call()) && Instant.now().isBefore(deadline)) {
      Thread.sleep(50);
    }
    equal(what, expected, read.call());
  }

  private static void equal(String what, Object expected, Object actual) {
    if (!Objects.equals(expected, actual)) {
      throw new AssertionError(what + ": expected " + expected + ", got " + actual);
    }
  }
}
