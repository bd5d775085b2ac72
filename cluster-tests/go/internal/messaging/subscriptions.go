package messaging

import (
	"slices"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

func exclusiveRefusesASecond(env *scenario.Env) {
	options := pulsar.ConsumerOptions{Topic: env.Topic(), Type: pulsar.Exclusive}
	first := env.Subscribe(options)
	check.Refused("a second consumer", check.ErrorOf(env.TrySubscribe(options)), "ConsumerBusy")

	messages.Send(env.UnbatchedProducer(env.Topic()), "acked", "unacked")
	messages.Ack(first, messages.Expect(first.Receive, "acked", "unacked")[0])
	first.Close()
	messages.Expect(env.Subscribe(options).Receive, "unacked")
}

func sharedSpreadsAndHandsBack(env *scenario.Env) {
	// With so small a queue, neither consumer can take everything.
	options := pulsar.ConsumerOptions{Topic: env.Topic(), Type: pulsar.Shared, ReceiverQueueSize: 5}
	leaving, staying := env.Subscribe(options), env.Subscribe(options)
	all := messages.Numbers(0, 100)
	messages.Send(env.UnbatchedProducer(env.Topic()), all...)

	acked := messages.Take(leaving.Receive, 10)[:5]
	messages.Ack(leaving, acked...)
	leaving.Close()
	rest := slices.DeleteFunc(all, func(it string) bool { return slices.Contains(messages.Payloads(acked), it) })
	messages.Ack(staying, messages.ExpectInAnyOrder(staying.Receive, rest...)...)
	scenario.AwaitBacklog(env.Topic(), 0)
}

func subscriptionKeepsProperties(env *scenario.Env) {
	properties := map[string]string{"team": "billing", "naïve key": "a=b"}
	env.Subscribe(pulsar.ConsumerOptions{Topic: env.Topic(), SubscriptionProperties: properties}).Close()
	check.Equal("properties", scenario.SubscriptionStats(env.Topic()).SubscriptionProperties, properties)
}

func unsubscribeForgetsAcks(env *scenario.Env) {
	options := pulsar.ConsumerOptions{Topic: env.Topic(), AckWithResponse: true}
	consumer := env.Subscribe(options)
	messages.Send(env.UnbatchedProducer(env.Topic()), "retained")
	messages.Ack(consumer, messages.Expect(consumer.Receive, "retained")...)

	check.OK(consumer.Unsubscribe())
	messages.Expect(env.Subscribe(options).Receive, "retained")
}
