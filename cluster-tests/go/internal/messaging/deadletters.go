package messaging

import (
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

// Without retries, this client has no default name for the dead-letter topic.
func nackedMessageBecomesDeadLetter(env *scenario.Env) {
	deadTopic := env.Topic() + "-dead"
	consumer := env.Subscribe(pulsar.ConsumerOptions{
		Topic:               env.Topic(),
		Type:                pulsar.Shared,
		NackRedeliveryDelay: 50 * time.Millisecond,
		DLQ:                 &pulsar.DLQPolicy{MaxDeliveries: 2, DeadLetterTopic: deadTopic, InitialSubscriptionName: "audit"},
	})
	messages.Send(env.UnbatchedProducer(env.Topic()), "poison")
	for range 2 {
		consumer.Nack(messages.Expect(consumer.Receive, "poison")[0])
	}
	scenario.AwaitBacklog(env.Topic(), 0)

	// A subscription that was only made now would start after the dead letter.
	audit := check.Must(env.Client().Subscribe(pulsar.ConsumerOptions{Topic: deadTopic, SubscriptionName: "audit"}))
	dead := messages.Expect(audit.Receive, "poison")[0]
	check.Equal("origin", dead.Properties()[pulsar.SysPropertyRealTopic], env.Topic())
}

func retriedMessageBecomesDeadLetter(partitions int) func(*scenario.Env) {
	return func(env *scenario.Env) {
		topic := scenario.Create(env.Topic(), partitions)
		prefix := topic + "-" + scenario.Subscription
		consumer := env.Subscribe(pulsar.ConsumerOptions{
			Topic: topic, Type: pulsar.Shared, RetryEnable: true, DLQ: &pulsar.DLQPolicy{MaxDeliveries: 2},
		})
		messages.Send(env.UnbatchedProducer(topic), "poison")
		consumer.ReconsumeLater(messages.Expect(consumer.Receive, "poison")[0], time.Millisecond)
		for _, attempt := range []string{"1", "2"} {
			retried := messages.Expect(consumer.Receive, "poison")[0]
			check.Equal("topic", retried.Topic(), prefix+"-RETRY")
			check.Equal("attempt", retried.Properties()[pulsar.SysPropertyReconsumeTimes], attempt)
			consumer.ReconsumeLater(retried, time.Millisecond)
		}
		messages.Expect(env.Subscribe(pulsar.ConsumerOptions{Topic: prefix + "-DLQ"}).Receive, "poison")
		scenario.AwaitBacklog(prefix+"-RETRY", 0)
	}
}
