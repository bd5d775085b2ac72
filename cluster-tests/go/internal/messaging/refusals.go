package messaging

import (
	"context"
	"errors"
	"strings"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

// These producers have no timeout, so a send fails only if the client has understood the refusal.
const noTimeout = -1

// Pulsar has no such limit, so only Geminga passes this.
func refusedSendLeavesProducerUsable(env *scenario.Env) {
	producer := env.Producer(pulsar.ProducerOptions{Topic: env.Topic(), DisableBatching: true, SendTimeout: noTimeout})
	messages.Send(producer, "before")
	checkSendFails(producer, pulsar.ProducerMessage{
		Payload:    []byte("refused"),
		Properties: map[string]string{"large": strings.Repeat("x", 11*1024)},
	})
	messages.Send(producer, "after")
	messages.Expect(env.Reader(pulsar.ReaderOptions{Topic: env.Topic()}).Next, "before", "after")
}

func sendToTerminatedTopicFails(env *scenario.Env) {
	producer := env.Producer(pulsar.ProducerOptions{Topic: env.Topic(), DisableBatching: true, SendTimeout: noTimeout})
	last := messages.Send(producer, "last")[0]
	end := check.Must(scenario.Admin().Topics().Terminate(scenario.Parsed(env.Topic())))
	check.Equal("last entry", [2]int64{end.LedgerID, end.EntryID}, [2]int64{last.LedgerID(), last.EntryID()})

	checkSendFails(producer, pulsar.ProducerMessage{Payload: []byte("too late")})
	_, err := env.Client().CreateProducer(pulsar.ProducerOptions{Topic: env.Topic()})
	check.Refused("a new producer", err, "TopicTerminated")
}

func checkSendFails(producer pulsar.Producer, message pulsar.ProducerMessage) {
	_, err := messages.TrySend(producer, message)
	check.That(err != nil, "the send was accepted")
	check.That(!errors.Is(err, context.DeadlineExceeded), "the send was neither accepted nor failed")
}
