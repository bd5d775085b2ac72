// Package messages sends and receives what scenarios assert on.
package messages

import (
	"strconv"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
)

// Marker is sent last, to show that nothing else is delivered before it.
const Marker = "marker"

// Numbers are the payloads from one number up to, but without, another.
func Numbers(from, to int) []string {
	payloads := make([]string, 0, to-from)
	for n := from; n < to; n++ {
		payloads = append(payloads, strconv.Itoa(n))
	}
	return payloads
}

// Pattern is a large payload in which misplaced bytes show.
func Pattern(size, seed int) []byte {
	payload := make([]byte, size)
	for i := range payload {
		payload[i] = byte((i*31 + seed) % 251)
	}
	return payload
}

// TrySend waits for the message's outcome.
func TrySend(producer pulsar.Producer, message pulsar.ProducerMessage) (pulsar.MessageID, error) {
	ctx, cancel := check.Deadline()
	defer cancel()
	return producer.Send(ctx, &message)
}

// SendOne waits for the message's receipt.
func SendOne(producer pulsar.Producer, message pulsar.ProducerMessage) pulsar.MessageID {
	return check.Must(TrySend(producer, message))
}

// Send sends the payloads together, and waits for their receipts.
func Send(producer pulsar.Producer, payloads ...string) []pulsar.MessageID {
	return SendAll(producer, len(payloads), func(n int) pulsar.ProducerMessage {
		return pulsar.ProducerMessage{Payload: []byte(payloads[n])}
	})
}

// SendAll is Send for messages that have more than a payload.
func SendAll(producer pulsar.Producer, count int, build func(n int) pulsar.ProducerMessage) []pulsar.MessageID {
	ctx, cancel := check.Deadline()
	defer cancel()
	ids, outcomes := make([]pulsar.MessageID, count), make(chan error, count)
	for n := range count {
		producer.SendAsync(ctx, new(build(n)), func(id pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
			ids[n] = id
			outcomes <- err
		})
	}
	check.OK(producer.FlushWithCtx(ctx))
	for range count {
		check.OK(check.Await("a receipt", outcomes))
	}
	return ids
}

// OneBatchPerSend are the options of a producer that puts all the messages of a Send in one batch.
func OneBatchPerSend(topic string) pulsar.ProducerOptions {
	return pulsar.ProducerOptions{Topic: topic, BatchingMaxPublishDelay: time.Hour}
}

// NextMillisecond is a time after every publish time so far, and before any to come.
// Publish times come from this process's clock.
func NextMillisecond() time.Time {
	between := time.Now().Truncate(time.Millisecond).Add(time.Millisecond)
	time.Sleep(time.Until(between.Add(time.Millisecond)))
	return between
}
