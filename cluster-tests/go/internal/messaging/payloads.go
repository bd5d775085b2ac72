package messaging

import (
	"bytes"
	"strings"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

func metadataArrives(env *scenario.Env) {
	sent := pulsar.ProducerMessage{
		Payload:     []byte{0, 255, '\n'},
		Key:         "naïve key",
		OrderingKey: "ordering key",
		Properties:  map[string]string{"colour": "grün", "empty": ""},
		EventTime:   time.UnixMilli(1234),
	}
	id := messages.SendOne(env.Producer(pulsar.ProducerOptions{Topic: env.Topic(), Name: "author"}), sent)

	got := messages.Next(env.Subscribe(pulsar.ConsumerOptions{Topic: env.Topic()}).Receive)
	check.Equal("message", pulsar.ProducerMessage{
		Payload:     got.Payload(),
		Key:         got.Key(),
		OrderingKey: got.OrderingKey(),
		Properties:  got.Properties(),
		EventTime:   got.EventTime(),
	}, sent)
	check.Equal("producer", got.ProducerName(), "author")
	check.Equal("id", got.ID().String(), id.String())
}

func compressedMessagesArrive(compression pulsar.CompressionType) func(*scenario.Env) {
	return func(env *scenario.Env) {
		consumer := env.Subscribe(pulsar.ConsumerOptions{Topic: env.Topic()})
		payloads := []string{strings.Repeat("squeeze ", 2000), "short", strings.Repeat("me ", 3000)}
		for _, unbatched := range []bool{false, true} {
			options := pulsar.ProducerOptions{Topic: env.Topic(), CompressionType: compression, DisableBatching: unbatched}
			messages.Send(env.Producer(options), payloads...)
			messages.Expect(consumer.Receive, payloads...)
		}
	}
}

func chunkedMessageIsOneUnit(env *scenario.Env) {
	options := pulsar.ConsumerOptions{Topic: env.Topic(), Type: pulsar.Shared, NackRedeliveryDelay: 50 * time.Millisecond}
	consumer := env.Subscribe(options)
	large := messages.Pattern(2_500_000, 0)
	producer := env.Producer(pulsar.ProducerOptions{
		Topic: env.Topic(), DisableBatching: true, EnableChunking: true, ChunkMaxMessageSize: 300_000,
	})
	messages.SendOne(producer, pulsar.ProducerMessage{Payload: large})
	receiveLarge := func() pulsar.Message {
		message := messages.Next(consumer.Receive)
		check.That(bytes.Equal(message.Payload(), large), "got %d bytes that are not those sent", len(message.Payload()))
		return message
	}
	consumer.Nack(receiveLarge())
	messages.Ack(consumer, receiveLarge())
	scenario.AwaitBacklog(env.Topic(), 0)
}
