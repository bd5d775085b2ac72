package messaging

import (
	"fmt"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

func repeatedSequenceIDsAreDropped(env *scenario.Env) {
	namespace := scenario.NewNamespace()
	check.OK(scenario.Admin().Namespaces().SetDeduplicationStatus(namespace, true))
	options := pulsar.ProducerOptions{Topic: env.TopicIn(namespace), Name: "named", DisableBatching: true}
	consumer := env.Subscribe(pulsar.ConsumerOptions{Topic: options.Topic})

	for _, sequenceIDs := range [][]int64{{0, 1, 2, 1}, {2, 3}} {
		producer := env.Producer(options)
		for _, id := range sequenceIDs {
			messages.SendOne(producer, pulsar.ProducerMessage{Payload: fmt.Append(nil, id), SequenceID: &id})
		}
		producer.Close()
	}
	// This is stored only if the broker tells the producer where its predecessors stopped.
	messages.Send(env.Producer(options), messages.Marker)
	messages.Expect(consumer.Receive, "0", "1", "2", "3", messages.Marker)
}

// This client numbers a delayed message after those in its open batch, and sends it before them.
func overtakenBatchIsNoDuplicate(env *scenario.Env) {
	namespace := scenario.NewNamespace()
	check.OK(scenario.Admin().Namespaces().SetDeduplicationStatus(namespace, true))
	topic := env.TopicIn(namespace)
	consumer := env.Subscribe(pulsar.ConsumerOptions{Topic: topic})
	producer := env.Producer(messages.OneBatchPerSend(topic))

	sent := []pulsar.ProducerMessage{
		{Payload: []byte("a")},
		{Payload: []byte("b")},
		{Payload: []byte("delayed"), DeliverAfter: time.Millisecond},
	}
	messages.SendAll(producer, len(sent), func(n int) pulsar.ProducerMessage {
		// The ids that it would choose itself, if its own goroutine had kept up.
		sent[n].SequenceID = new(int64(n))
		return sent[n]
	})
	check.Equal("messages stored", scenario.SubscriptionStats(topic).MsgBacklog, 3)
	messages.ExpectInAnyOrder(consumer.Receive, "a", "b", "delayed")
}

func exclusiveProducerRefusesOthers(env *scenario.Env) {
	shared := pulsar.ProducerOptions{Topic: env.Topic()}
	exclusive := pulsar.ProducerOptions{Topic: env.Topic(), ProducerAccessMode: pulsar.ProducerAccessModeExclusive}
	holder := env.Producer(exclusive)
	check.Refused("a second exclusive producer", check.ErrorOf(env.Client().CreateProducer(exclusive)), "ProducerFenced")
	check.Refused("a shared producer", check.ErrorOf(env.Client().CreateProducer(shared)), "ProducerBusy")

	holder.Close()
	messages.Send(env.Producer(shared), "admitted")
	check.Refused("an exclusive one beside it", check.ErrorOf(env.Client().CreateProducer(exclusive)), "ProducerFenced")
}

func waitingProducerTakesOver(env *scenario.Env) {
	options := pulsar.ProducerOptions{Topic: env.Topic(), ProducerAccessMode: pulsar.ProducerAccessModeWaitForExclusive}
	holder, outcome := env.Producer(options), make(chan error, 1)
	go func() {
		outcome <- check.Catch(func() { messages.Send(env.Producer(options), "successor") })
	}()
	// One by one, to give a successor that does not wait the time to come between.
	for _, payload := range messages.Numbers(0, 20) {
		messages.Send(holder, payload)
	}
	holder.Close()
	check.OK(check.Await("the successor", outcome))
	reader := env.Reader(pulsar.ReaderOptions{Topic: env.Topic()})
	messages.Expect(reader.Next, append(messages.Numbers(0, 20), "successor")...)
}
