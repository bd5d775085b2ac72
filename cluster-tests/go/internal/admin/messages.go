package admin

import (
	"net/http"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

func peekLeavesTheBacklog(env *scenario.Env) {
	topic := subscribedTopic(env)
	properties := map[string]string{"MixedCase": "Value", "a=b": "c d"}
	first := pulsar.ProducerMessage{Payload: []byte("single"), Properties: properties}
	id := messages.SendOne(env.UnbatchedProducer(env.Topic()), first)
	batching := messages.OneBatchPerSend(env.Topic())
	batching.CompressionType = pulsar.LZ4
	messages.Send(env.Producer(batching), "a", "b")

	peeked := check.Must(subscriptions().PeekMessages(topic, scenario.Subscription, 3))
	check.Equal("payloads", payloadsOf(peeked), []string{"single", "a", "b"})
	checkSameEntry(peeked[0].MessageID, id)
	for key, value := range properties {
		check.Equal("property "+key, peeked[0].Properties[key], value)
	}
	checkDelivered(env, "single", "a", "b")
}

func messagesAreFoundByID(env *scenario.Env) {
	topic := subscribedTopic(env)
	single := messages.Send(env.UnbatchedProducer(env.Topic()), "first", "second")[1]
	batched := messages.Send(env.Producer(messages.OneBatchPerSend(env.Topic())), "a", "b")[0]

	found := check.Must(subscriptions().GetMessagesByID(topic, single.LedgerID(), single.EntryID()))
	check.Equal("payloads", payloadsOf(found), []string{"second"})
	checkSameEntry(found[0].MessageID, single)
	found = check.Must(subscriptions().GetMessagesByID(topic, batched.LedgerID(), batched.EntryID()))
	check.Equal("payloads of a batch", payloadsOf(found), []string{"a", "b"})

	_, err := subscriptions().GetMessagesByID(topic, single.LedgerID()+1_000_000, 0)
	check.Status("an unknown ledger", err, http.StatusNotFound)
}

func idIsFoundByTime(env *scenario.Env) {
	topic, producer := subscribedTopic(env), env.UnbatchedProducer(env.Topic())
	messages.Send(producer, "a", "b")
	between := messages.NextMillisecond()
	later := messages.Send(producer, "c", "d")
	checkSameEntry(check.Must(topics().GetMessageID(topic, between.UnixMilli())), later[0])
}

func lastIDIsFound(env *scenario.Env) {
	topic := subscribedTopic(env)
	ids := messages.Send(env.UnbatchedProducer(env.Topic()), "a", "b", "c")
	checkSameEntry(check.Must(topics().GetLastMessageID(topic)), ids[2])
}

func checkSameEntry(got utils.MessageID, want pulsar.MessageID) {
	check.Equal("ledger and entry", [2]int64{got.LedgerID, got.EntryID}, [2]int64{want.LedgerID(), want.EntryID()})
}

func payloadsOf(found []*utils.Message) (payloads []string) {
	for _, message := range found {
		payloads = append(payloads, string(message.Payload))
	}
	return payloads
}
