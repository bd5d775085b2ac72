package admin

import (
	"context"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/scenario"
)

func schemaStrategy(env *scenario.Env) {
	type strategy = utils.SchemaCompatibilityStrategy
	const unset = utils.SchemaCompatibilityStrategyUndefined
	setOnNamespace := func(namespace string, it strategy) error {
		return namespaces().SetSchemaCompatibilityStrategy(scenario.ParsedNamespace(namespace), it)
	}
	layeredPolicy[strategy]{
		ofNamespace: utils.SchemaCompatibilityStrategyBackward,
		ofTopic:     utils.SchemaCompatibilityStrategyAlwaysCompatible,
		getOnNamespace: func(namespace string) (*strategy, error) {
			it, err := namespaces().GetSchemaCompatibilityStrategy(scenario.ParsedNamespace(namespace))
			return nilIf(unset, it, err)
		},
		setOnNamespace:    setOnNamespace,
		removeOnNamespace: func(namespace string) error { return setOnNamespace(namespace, unset) },
		getOnTopic: func(_ context.Context, topic utils.TopicName, applied bool) (*strategy, error) {
			it, err := topics().GetSchemaCompatibilityStrategyApplied(topic, applied)
			return nilIf(unset, it, err)
		},
		setOnTopic:    topicPolicies().SetSchemaCompatibilityStrategy,
		removeOnTopic: topicPolicies().RemoveSchemaCompatibilityStrategy,
	}.checkLayers(env)
}

func schemaValidation(env *scenario.Env) {
	name := scenario.NewNamespace()
	namespace, topic := scenario.ParsedNamespace(name), env.TopicIn(name)
	check.Equal("at first", check.Must(namespaces().GetSchemaValidationEnforced(namespace)), false)
	check.OK(namespaces().SetSchemaValidationEnforced(namespace, true))
	check.Equal("once set", check.Must(namespaces().GetSchemaValidationEnforced(namespace)), true)
	checkSchemaIsRequired(env, topic)
}

func topicSchemaValidation(env *scenario.Env) {
	topic := scenario.Parsed(scenario.Create(env.Topic(), 0))
	check.Equal("at first", check.Must(topics().GetSchemaValidationEnforced(topic)), false)
	check.OK(topics().SetSchemaValidationEnforced(topic, true))
	for _, applied := range []bool{false, true} {
		awaitAnswer("once set", new(true), func() (*bool, error) {
			return topicPolicies().GetSchemaValidationEnforced(context.Background(), topic, applied)
		})
	}
	checkSchemaIsRequired(env, env.Topic())
}

func checkSchemaIsRequired(env *scenario.Env, topic string) {
	env.Producer(pulsar.ProducerOptions{Topic: topic, Schema: pulsar.NewStringSchema(nil)})
	_, err := env.Client().CreateProducer(pulsar.ProducerOptions{Topic: topic})
	check.Refused("a producer with no schema", err, "IncompatibleSchema")
}

func schemaAutoUpdate(env *scenario.Env) {
	name := scenario.NewNamespace()
	namespace := scenario.ParsedNamespace(name)
	check.Equal("at first", check.Must(namespaces().GetIsAllowAutoUpdateSchema(namespace)), true)
	check.OK(namespaces().SetIsAllowAutoUpdateSchema(namespace, false))
	check.Equal("once set", check.Must(namespaces().GetIsAllowAutoUpdateSchema(namespace)), false)

	options := pulsar.ProducerOptions{Topic: scenario.Create(env.TopicIn(name), 0), Schema: pulsar.NewStringSchema(nil)}
	check.Refused("a producer with a new schema", check.ErrorOf(env.Client().CreateProducer(options)), "IncompatibleSchema")
	check.OK(schemas().CreateSchemaByPayload(options.Topic, utils.PostSchemaPayload{SchemaType: "STRING"}))
	env.Producer(options)
}
