package messaging

import (
	"slices"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

func readerStartsAtOrAfterAnID(batched bool) func(*scenario.Env) {
	return func(env *scenario.Env) {
		options := messages.OneBatchPerSend(env.Topic())
		options.DisableBatching = !batched
		messages.Send(env.Producer(options), messages.Numbers(0, 6)...)
		start := readToTheEnd(env, pulsar.ReaderOptions{}, messages.Numbers(0, 6)...)[3].ID()

		readToTheEnd(env, pulsar.ReaderOptions{StartMessageID: start, StartMessageIDInclusive: true}, "3", "4", "5")
		readToTheEnd(env, pulsar.ReaderOptions{StartMessageID: start}, "4", "5")
	}
}

func readerStartsAtTheEnd(env *scenario.Env) {
	producer := env.UnbatchedProducer(env.Topic())
	readToTheEnd(env, pulsar.ReaderOptions{})
	messages.Send(producer, "first", "last")
	readToTheEnd(env, pulsar.ReaderOptions{StartMessageID: pulsar.LatestMessageID(), StartMessageIDInclusive: true}, "last")

	reader := env.Reader(pulsar.ReaderOptions{Topic: env.Topic(), StartMessageID: pulsar.LatestMessageID()})
	messages.Send(producer, messages.Marker)
	messages.Expect(reader.Next, messages.Marker)
}

// readToTheEnd wants exactly these payloads, by what HasNext says.
func readToTheEnd(env *scenario.Env, options pulsar.ReaderOptions, payloads ...string) (taken []pulsar.Message) {
	options.Topic = env.Topic()
	reader := env.Reader(options)
	defer reader.Close()
	for reader.HasNext() {
		taken = append(taken, messages.Next(reader.Next))
	}
	check.That(slices.Equal(messages.Payloads(taken), payloads), "read %q, want %q", messages.Payloads(taken), payloads)
	return taken
}

// Unlike the Java and C++ clients, this one returns the permit of the start entry that it drops.
// A broker that also refunds it would send more than the reader has asked for.
func startEntryEarnsNoExtraPermit(env *scenario.Env) {
	// The client returns no permits until it has used half of these.
	const granted = 100
	ids := messages.Send(env.UnbatchedProducer(env.Topic()), "start", "a", "b")
	reader := env.Reader(pulsar.ReaderOptions{
		Topic: env.Topic(), StartMessageID: ids[0], SubscriptionName: scenario.Subscription, ReceiverQueueSize: granted,
	})
	messages.Expect(reader.Next, "a", "b")

	check.Eventually(func() {
		stats := scenario.SubscriptionStats(env.Topic())
		check.Between("messages sent", stats.MsgOutCounter, 2, 3)
		check.Equal("permits used and left", int(stats.MsgOutCounter)+stats.Consumers[0].AvailablePermits, granted)
	})
}
