package messaging

import (
	"strconv"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/proxy"
	"geminga/cluster-tests/internal/scenario"
)

// A Shared producer is given no topic epoch, and this client then claims epoch 0 at every reconnect.
func sharedProducerIsNotFencedAtReconnect(env *scenario.Env) {
	for range 2 {
		env.Producer(pulsar.ProducerOptions{Topic: env.Topic(), ProducerAccessMode: pulsar.ProducerAccessModeExclusive}).Close()
	}
	client, network := proxy.Client(env, env.Topic())
	producer := check.Must(client.CreateProducer(pulsar.ProducerOptions{Topic: env.Topic()}))
	messages.Send(producer, "before")

	network.Cut()
	messages.Send(producer, "after")
	messages.Expect(env.Reader(pulsar.ReaderOptions{Topic: env.Topic()}).Next, "before", "after")
}

// On a slow link, this client's request to attach again overtakes the sends that it has queued.
func staleSendsDoNotPassTheResends(env *scenario.Env) {
	const count = 500
	namespace := scenario.NewNamespace()
	check.OK(scenario.Admin().Namespaces().SetDeduplicationStatus(namespace, true))
	topic := env.TopicIn(namespace)
	consumer := env.Subscribe(pulsar.ConsumerOptions{Topic: topic})
	client, network := proxy.Client(env, topic)
	network.Throttle(16 << 20)
	producer := check.Must(client.CreateProducer(pulsar.ProducerOptions{Topic: topic, DisableBatching: true}))

	payload := messages.Pattern(64<<10, 0)
	messages.SendAll(producer, count, func(n int) pulsar.ProducerMessage {
		if n == count-1 {
			messages.Next(consumer.Receive)
			check.OK(scenario.Admin().Topics().Unload(scenario.Parsed(topic)))
		}
		return pulsar.ProducerMessage{Key: strconv.Itoa(n), Payload: payload}
	})
	check.Equal("messages stored", scenario.SubscriptionStats(topic).MsgBacklog, count)
	for n, message := range messages.Take(env.Reader(pulsar.ReaderOptions{Topic: topic}).Next, count) {
		check.Equal("key", message.Key(), strconv.Itoa(n))
	}
}

// This client closes a consumer for good if a reconnect is answered with ConsumerBusy,
// so the broker must first find out whether the holder is alive.
func exclusiveConsumerReplacesItsDeadConnection(env *scenario.Env) {
	producer := env.UnbatchedProducer(env.Topic())
	client, network := proxy.Client(env, env.Topic())
	consumer := check.Must(client.Subscribe(pulsar.ConsumerOptions{
		Topic: env.Topic(), SubscriptionName: scenario.Subscription, Type: pulsar.Exclusive, AckWithResponse: true,
	}))
	messages.Send(producer, "before")
	messages.Ack(consumer, messages.Expect(consumer.Receive, "before")...)

	network.Abandon()
	messages.Send(producer, "after")
	messages.Expect(consumer.Receive, "after")
}
