package messaging

import (
	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

func seekByID(env *scenario.Env) {
	consumer := env.Subscribe(pulsar.ConsumerOptions{Topic: env.Topic(), StartMessageIDInclusive: true, AckWithResponse: true})
	ids := messages.Send(env.UnbatchedProducer(env.Topic()), messages.Numbers(0, 10)...)
	messages.Ack(consumer, messages.Take(consumer.Receive, 10)...)

	check.OK(consumer.Seek(ids[6]))
	messages.Expect(consumer.Receive, messages.Numbers(6, 10)...)
	check.OK(consumer.Seek(ids[0]))
	messages.Expect(consumer.Receive, messages.Numbers(0, 10)...)
}

func seekByTime(env *scenario.Env) {
	consumer := env.Subscribe(pulsar.ConsumerOptions{Topic: env.Topic(), AckWithResponse: true})
	producer := env.UnbatchedProducer(env.Topic())
	messages.Send(producer, "a", "b")
	between := messages.NextMillisecond()
	messages.Send(producer, "c", "d")
	messages.Ack(consumer, messages.Take(consumer.Receive, 4)...)

	check.OK(consumer.SeekByTime(between))
	messages.Expect(consumer.Receive, "c", "d")
}
