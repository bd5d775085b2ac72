package schemas

import (
	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

func valueArrives[T any](schema pulsar.Schema, value T) func(*scenario.Env) {
	return func(env *scenario.Env) {
		check.Equal("value", decode[T](roundTrip(env, schema, value)), value)
	}
}

// The client decodes a string only into a pointer.
func stringArrives(env *scenario.Env) {
	check.Equal("value", *decode[*string](roundTrip(env, pulsar.NewStringSchema(nil), "naïve")), "naïve")
}

// Bytes are no schema to the broker. Any version on the message, even an empty one, makes the client look for one.
func bytesArrive(env *scenario.Env) {
	schema := pulsar.NewBytesSchema(nil)
	send(env, schema, []byte("raw"))
	message := messages.Next(env.Subscribe(pulsar.ConsumerOptions{Topic: env.Topic(), Schema: schema}).Receive)
	check.Equal("value", decode[[]byte](message), []byte("raw"))
}

func roundTrip(env *scenario.Env, schema pulsar.Schema, value any) pulsar.Message {
	send(env, schema, value)
	message := messages.Next(env.Subscribe(pulsar.ConsumerOptions{Topic: env.Topic(), Schema: schema}).Receive)
	check.Equal("schema version", message.SchemaVersion(), version(0))
	return message
}

func send(env *scenario.Env, schema pulsar.Schema, value any) {
	producer := env.Producer(pulsar.ProducerOptions{Topic: env.Topic(), Schema: schema})
	messages.SendOne(producer, pulsar.ProducerMessage{Value: value})
}

// decode makes the client fetch the writer's schema from the broker.
func decode[T any](message pulsar.Message) (value T) {
	check.OK(message.GetSchemaValue(&value))
	return value
}

func version(number byte) []byte {
	return []byte{7: number}
}
