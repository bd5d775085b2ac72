package interop

import (
	"bytes"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

const chunkedCount, chunkedSize = 3, 2_500_000

func sendChunked(env *scenario.Env, topic string) {
	producer := env.Producer(pulsar.ProducerOptions{Topic: topic, DisableBatching: true, EnableChunking: true})
	for n := range chunkedCount {
		messages.SendOne(producer, pulsar.ProducerMessage{Payload: messages.Pattern(chunkedSize, n)})
	}
}

func receiveChunked(env *scenario.Env, topic string) {
	for n, got := range readAll(env, pulsar.ReaderOptions{Topic: topic}, chunkedCount) {
		intact := bytes.Equal(got.Payload(), messages.Pattern(chunkedSize, n))
		check.That(intact, "message %d has %d bytes that are not those sent", n, len(got.Payload()))
	}
}
