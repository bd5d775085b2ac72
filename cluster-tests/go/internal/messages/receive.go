package messages

import (
	"context"
	"slices"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
)

// Source is a consumer's Receive or a reader's Next.
type Source func(context.Context) (pulsar.Message, error)

// Take receives so many messages.
func Take(source Source, count int) []pulsar.Message {
	ctx, cancel := check.Deadline()
	defer cancel()
	var taken []pulsar.Message
	for len(taken) < count {
		message, err := source(ctx)
		if err != nil {
			last := Payloads(taken[max(len(taken)-10, 0):])
			check.That(false, "after %d of %d messages, the last being %.20q: %v", len(taken), count, last, err)
		}
		taken = append(taken, message)
	}
	return taken
}

// Next receives one message.
func Next(source Source) pulsar.Message {
	return Take(source, 1)[0]
}

// Expect wants these payloads next, in this order.
func Expect(source Source, payloads ...string) []pulsar.Message {
	taken := Take(source, len(payloads))
	check.Equal("payloads", Payloads(taken), payloads)
	return taken
}

// ExpectInAnyOrder wants these payloads next, each once.
func ExpectInAnyOrder(source Source, payloads ...string) []pulsar.Message {
	taken := Take(source, len(payloads))
	check.Equal("sorted payloads", slices.Sorted(slices.Values(Payloads(taken))), slices.Sorted(slices.Values(payloads)))
	return taken
}

// Payloads gives them as text.
func Payloads(taken []pulsar.Message) []string {
	payloads := make([]string, len(taken))
	for i, message := range taken {
		payloads[i] = string(message.Payload())
	}
	return payloads
}

// Ack acks each message on its own.
func Ack(consumer pulsar.Consumer, taken ...pulsar.Message) {
	for _, message := range taken {
		check.OK(consumer.Ack(message))
	}
}
