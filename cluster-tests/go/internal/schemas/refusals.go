package schemas

import (
	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

func incompatibleRecordIsRefused(env *scenario.Env) {
	send(env, pulsar.NewAvroSchema(firstOrder, nil), order{})
	checkProducerRefused(env, pulsar.NewAvroSchema(incompatibleOrder, nil))
	checkConsumerRefused(env, pulsar.NewAvroSchema(incompatibleOrder, nil))
}

func otherTypeIsRefused(env *scenario.Env) {
	send(env, pulsar.NewAvroSchema(firstOrder, nil), order{})
	checkProducerRefused(env, pulsar.NewJSONSchema(firstOrder, nil))
	checkConsumerRefused(env, pulsar.NewStringSchema(nil))
}

func unusedTopicTakesConsumersSchema(env *scenario.Env) {
	env.Subscribe(pulsar.ConsumerOptions{Topic: env.Topic(), Schema: pulsar.NewStringSchema(nil)})
	checkProducerRefused(env, pulsar.NewJSONSchema(firstOrder, nil))
	send(env, pulsar.NewStringSchema(nil), "accepted")
}

func usedTopicRefusesConsumersSchema(env *scenario.Env) {
	messages.Send(env.UnbatchedProducer(env.Topic()), "schemaless")
	checkConsumerRefused(env, pulsar.NewStringSchema(nil))
	send(env, pulsar.NewJSONSchema(firstOrder, nil), order{})
}

func checkProducerRefused(env *scenario.Env, schema pulsar.Schema) {
	_, err := env.Client().CreateProducer(pulsar.ProducerOptions{Topic: env.Topic(), Schema: schema})
	check.Refused("a producer", err, "IncompatibleSchema")
}

func checkConsumerRefused(env *scenario.Env, schema pulsar.Schema) {
	_, err := env.TrySubscribe(pulsar.ConsumerOptions{Topic: env.Topic(), Schema: schema})
	check.Refused("a consumer", err, "IncompatibleSchema")
}
