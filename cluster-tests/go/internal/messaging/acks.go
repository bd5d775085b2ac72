package messaging

import (
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

func batchIndexAcksOutliveTheConsumer(env *scenario.Env) {
	options := pulsar.ConsumerOptions{
		Topic: env.Topic(), Type: pulsar.Shared, EnableBatchIndexAcknowledgment: true, AckWithResponse: true,
	}
	consumer, producer := env.Subscribe(options), env.Producer(messages.OneBatchPerSend(env.Topic()))
	messages.Send(producer, messages.Numbers(0, 6)...)
	batch := messages.Expect(consumer.Receive, messages.Numbers(0, 6)...)
	check.Equal("last batch index", batch[5].ID().BatchIdx(), 5)
	messages.Ack(consumer, batch[0], batch[2], batch[5])
	consumer.Close()

	consumer = env.Subscribe(options)
	messages.Send(producer, messages.Marker)
	messages.Ack(consumer, messages.Expect(consumer.Receive, "1", "3", "4", messages.Marker)...)
	scenario.AwaitBacklog(env.Topic(), 0)
}

func cumulativeAckCoversEarlierMessages(env *scenario.Env) {
	options := pulsar.ConsumerOptions{Topic: env.Topic(), AckWithResponse: true}
	consumer := env.Subscribe(options)
	messages.Send(env.UnbatchedProducer(env.Topic()), messages.Numbers(0, 10)...)
	check.OK(consumer.AckCumulative(messages.Take(consumer.Receive, 10)[6]))
	consumer.Close()
	messages.Expect(env.Subscribe(options).Receive, "7", "8", "9")
}

func nackRedelivers(env *scenario.Env) {
	consumer := env.Subscribe(pulsar.ConsumerOptions{
		Topic: env.Topic(), Type: pulsar.Shared, NackRedeliveryDelay: 50 * time.Millisecond,
	})
	messages.Send(env.UnbatchedProducer(env.Topic()), "held", "nacked")
	message := messages.Expect(consumer.Receive, "held", "nacked")[1]
	for count := range uint32(2) {
		consumer.Nack(message)
		message = messages.Expect(consumer.Receive, "nacked")[0]
		check.Equal("redelivery count", message.RedeliveryCount(), count+1)
	}
}

func delayedMessageIsOvertaken(env *scenario.Env) {
	consumer := env.Subscribe(pulsar.ConsumerOptions{Topic: env.Topic(), Type: pulsar.Shared})
	producer := env.UnbatchedProducer(env.Topic())
	messages.SendOne(producer, pulsar.ProducerMessage{Payload: []byte("in an hour"), DeliverAfter: time.Hour})
	messages.SendOne(producer, pulsar.ProducerMessage{Payload: []byte("soon"), DeliverAfter: 1500 * time.Millisecond})
	messages.Expect(consumer.Receive, "soon")
	messages.Send(producer, messages.Marker)
	messages.Expect(consumer.Receive, messages.Marker)
}
