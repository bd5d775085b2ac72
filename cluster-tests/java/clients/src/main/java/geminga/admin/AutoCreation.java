package geminga.admin;

import static geminga.support.Check.equal;
import static geminga.support.Check.eventuallyAllowed;
import static geminga.support.Check.refused;

import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import org.apache.pulsar.client.api.PulsarClientException.SubscriptionNotFoundException;
import org.apache.pulsar.client.api.PulsarClientException.TopicDoesNotExistException;

/** Whether first use creates a topic or a subscription. */
public final class AutoCreation extends Fixture {
  @Scenario
  public void topicsMustBeCreatedIfForbidden() throws Exception {
    admin.namespaces().setAutoTopicCreation(namespace, Samples.NO_AUTOMATIC_TOPICS);
    refused("a producer", TopicDoesNotExistException.class, () -> producer().create());
    refused("a consumer", TopicDoesNotExistException.class, () -> consumer().subscribe());
    equal("the topics", List.of(), admin.topics().getList(namespace));

    admin.topics().createNonPartitionedTopic(topic);
    producer().create().send("welcome");
  }

  @Scenario
  public void firstUseMakesTheKindThatIsSet() throws Exception {
    admin.namespaces().setAutoTopicCreation(namespace, Samples.automaticPartitions(3));
    equal("the producer's partitions", 3, producer().create().getNumOfPartitions());
    equal("the topic's", 3, admin.topics().getPartitionedTopicMetadata(topic).partitions);

    admin.namespaces().setAutoTopicCreation(namespace, Samples.AUTOMATIC_PLAIN_TOPICS);
    equal("a later topic's", 0,
        producer().topic(topicNamed("later")).create().getNumOfPartitions());
  }

  @Scenario
  public void subscriptionsMustBeCreatedIfForbidden() throws Exception {
    admin.namespaces()
        .setAutoSubscriptionCreation(namespace, Samples.automaticSubscriptions(false));
    admin.topics().createNonPartitionedTopic(topic);
    refused("a consumer", SubscriptionNotFoundException.class, () -> consumer().subscribe());
    reader().create().close();

    createSubscription();
    consumer().subscribe();
  }

  @Scenario
  public void topicMayAllowSubscriptionsItself() throws Exception {
    admin.namespaces()
        .setAutoSubscriptionCreation(namespace, Samples.automaticSubscriptions(false));
    admin.topics().createNonPartitionedTopic(topic);
    admin.topicPolicies().setAutoSubscriptionCreation(topic, Samples.automaticSubscriptions(true));
    eventuallyAllowed("a consumer", SubscriptionNotFoundException.class,
        () -> consumer().subscribe());
  }
}
