package interop

import (
	"fmt"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

const orderCount = 10

const orderSchema = `{"type": "record", "name": "Order", "namespace": "shop", "fields": [
	{"name": "id", "type": "long"},
	{"name": "item", "type": ["null", "string"], "default": null},
	{"name": "price", "type": "int"}]}`

type order struct {
	ID    int64   `avro:"id"`
	Item  *string `avro:"item"`
	Price int     `avro:"price"`
}

func newOrder(n int) order {
	return order{ID: int64(n), Item: new(fmt.Sprint("naïve ", n)), Price: 100 + n}
}

func sendAvro(env *scenario.Env, topic string) {
	producer := env.Producer(pulsar.ProducerOptions{Topic: topic, Schema: pulsar.NewAvroSchema(orderSchema, nil)})
	messages.SendAll(producer, orderCount, func(n int) pulsar.ProducerMessage {
		return pulsar.ProducerMessage{Value: newOrder(n)}
	})
}

func receiveAvro(env *scenario.Env, topic string) {
	options := pulsar.ReaderOptions{Topic: topic, Schema: pulsar.NewAvroSchema(orderSchema, nil)}
	for n, message := range readAll(env, options, orderCount) {
		var got order
		check.OK(message.GetSchemaValue(&got))
		check.Equal("order", got, newOrder(n))
	}
}
