package schemas

import (
	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

const (
	firstOrder = `{"type": "record", "name": "Order", "fields": [
		{"name": "id", "type": "long"},
		{"name": "price", "type": "int"}]}`
	// The new field comes before the price, so decoding with the wrong version gives a wrong price.
	discountedOrder = `{"type": "record", "name": "Order", "fields": [
		{"name": "id", "type": "long"},
		{"name": "discount", "type": "int", "default": 0},
		{"name": "price", "type": "int"}]}`
	incompatibleOrder = `{"type": "record", "name": "Order", "fields": [
		{"name": "id", "type": "long"},
		{"name": "price", "type": "string"}]}`
)

type order struct {
	ID       int64 `avro:"id" json:"id"`
	Discount int   `avro:"discount" json:"-"`
	Price    int   `avro:"price" json:"price"`
}

func oldConsumerReadsNewRecords(urlSetting string) func(*scenario.Env) {
	return func(env *scenario.Env) {
		first := pulsar.NewAvroSchema(firstOrder, nil)
		sent := []order{{ID: 1, Price: 100}, {ID: 2, Discount: 5, Price: 100}, {ID: 3, Price: 300}}
		send(env, first, sent[0])
		send(env, pulsar.NewAvroSchema(discountedOrder, nil), sent[1])
		send(env, first, sent[2])

		client := env.NewClient(pulsar.ClientOptions{URL: scenario.Setting(urlSetting)})
		consumer := check.Must(client.Subscribe(pulsar.ConsumerOptions{
			Topic:                       env.Topic(),
			SubscriptionName:            scenario.Subscription,
			SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
			Schema:                      first,
		}))
		for n, message := range messages.Take(consumer.Receive, len(sent)) {
			check.Equal("schema version", message.SchemaVersion(), version(byte(n%2)))
			check.Equal("order", decode[order](message), sent[n])
		}
	}
}

func messageBringsItsOwnSchema(env *scenario.Env) {
	first, sent := pulsar.NewAvroSchema(firstOrder, nil), order{ID: 1, Discount: 5, Price: 100}
	producer := env.Producer(pulsar.ProducerOptions{Topic: env.Topic(), Schema: first})
	_, err := messages.TrySend(producer, pulsar.ProducerMessage{
		Value: map[string]any{"id": int64(0), "price": "free"}, Schema: pulsar.NewAvroSchema(incompatibleOrder, nil),
	})
	check.That(err != nil, "a message with an incompatible schema was accepted")
	messages.SendOne(producer, pulsar.ProducerMessage{Value: sent, Schema: pulsar.NewAvroSchema(discountedOrder, nil)})

	message := messages.Next(env.Reader(pulsar.ReaderOptions{Topic: env.Topic(), Schema: first}).Next)
	check.Equal("schema version", message.SchemaVersion(), version(1))
	check.Equal("order", decode[order](message), sent)
}
