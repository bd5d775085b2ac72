package messaging

import (
	"maps"
	"slices"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

func partitionsKeepKeysInOrder(env *scenario.Env) {
	topic := scenario.Create(env.Topic(), 3)
	partitions := []string{scenario.Partition(topic, 0), scenario.Partition(topic, 1), scenario.Partition(topic, 2)}
	check.Equal("partitions", check.Must(env.Client().TopicPartitions(topic)), partitions)

	consumer := env.Subscribe(pulsar.ConsumerOptions{Topic: topic})
	sendKeyed(env.Producer(pulsar.ProducerOptions{Topic: topic}))
	places := checkKeysStayTogether(messages.Take(consumer.Receive, keyCount*messagesPerKey), pulsar.Message.Topic)
	check.Equal("partitions with keys", slices.Compact(slices.Sorted(maps.Values(places))), partitions)
}

func patternFindsOldAndNewTopics(env *scenario.Env) {
	prefix := env.Topic()
	other := scenario.Create(prefix+"-other", 0)
	old := scenario.Create(prefix+"-match-old", 2)
	consumer := env.Subscribe(pulsar.ConsumerOptions{
		TopicsPattern: prefix + "-match-.*", AutoDiscoveryPeriod: 200 * time.Millisecond,
	})
	messages.Send(env.UnbatchedProducer(old), "old")
	messages.Expect(consumer.Receive, "old")

	messages.Send(env.UnbatchedProducer(prefix+"-match-new"), "new")
	messages.Expect(consumer.Receive, "new")
	subscriptions := check.Must(scenario.Admin().Subscriptions().List(scenario.Parsed(other)))
	check.That(len(subscriptions) == 0, "a topic outside the pattern has the subscriptions %q", subscriptions)
}

func patternWaitsForItsNamespace(env *scenario.Env) {
	namespace := "public/" + scenario.UniqueName()
	consumer := env.Subscribe(pulsar.ConsumerOptions{
		TopicsPattern: env.TopicIn(namespace) + ".*", AutoDiscoveryPeriod: 200 * time.Millisecond,
	})
	check.OK(scenario.Admin().Namespaces().CreateNamespace(namespace))
	check.OK(scenario.Admin().Namespaces().SetRetention(namespace, utils.NewRetentionPolicies(60, 1024)))
	messages.Send(env.UnbatchedProducer(env.TopicIn(namespace)), "found")
	messages.Expect(consumer.Receive, "found")
}

func nonPersistentReachesOnlyThoseAttached(env *scenario.Env) {
	topic := "non-" + env.Topic()
	producer := env.UnbatchedProducer(topic)
	messages.Send(producer, "missed")

	// Pulsar gives all these messages one id, which the client takes for a duplicate while its ack is held back.
	ungrouped := &pulsar.AckGroupingOptions{MaxSize: 1}
	consumer := env.Subscribe(pulsar.ConsumerOptions{Topic: topic, Type: pulsar.Shared, AckGroupingOptions: ungrouped})
	// What comes before the consumer's first permits may be dropped.
	check.Eventually(func() {
		stats := check.Must(scenario.Admin().Topics().GetStats(scenario.Parsed(topic)))
		check.That(stats.Subscriptions[scenario.Subscription].Consumers[0].AvailablePermits > 0, "no permits")
	})
	for _, payload := range messages.Numbers(0, 20) {
		messages.Send(producer, payload)
		messages.Ack(consumer, messages.Expect(consumer.Receive, payload)...)
	}
}
