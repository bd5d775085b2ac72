package admin

import (
	"net/http"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/scenario"
)

func inactiveTopics(env *scenario.Env) {
	layeredPolicy[utils.InactiveTopicPolicies]{
		ofNamespace: utils.NewInactiveTopicPolicies(new(utils.DeleteWhenNoSubscriptions), 3600, true),
		ofTopic:     utils.NewInactiveTopicPolicies(new(utils.DeleteWhenSubscriptionsCaughtUp), 7200, false),
		getOnNamespace: func(namespace string) (*utils.InactiveTopicPolicies, error) {
			policy, err := namespaces().GetInactiveTopicPolicies(scenario.ParsedNamespace(namespace))
			return nilIf(utils.InactiveTopicPolicies{}, policy, err)
		},
		setOnNamespace: func(namespace string, policy utils.InactiveTopicPolicies) error {
			return namespaces().SetInactiveTopicPolicies(scenario.ParsedNamespace(namespace), policy)
		},
		removeOnNamespace: func(namespace string) error {
			return namespaces().RemoveInactiveTopicPolicies(scenario.ParsedNamespace(namespace))
		},
		getOnTopic:    topicPolicies().GetInactiveTopicPolicies,
		setOnTopic:    topicPolicies().SetInactiveTopicPolicies,
		removeOnTopic: topicPolicies().RemoveInactiveTopicPolicies,
	}.checkLayers(env)
}

func subscriptionExpiry(*scenario.Env) {
	const unset = -1
	namespace := scenario.ParsedNamespace(scenario.NewNamespace())
	expect := func(minutes int) {
		check.Equal("minutes", check.Must(namespaces().GetSubscriptionExpirationTime(namespace)), minutes)
	}
	expect(unset)
	check.OK(namespaces().SetSubscriptionExpirationTime(namespace, 60))
	check.Status("a negative time", namespaces().SetSubscriptionExpirationTime(namespace, -60), http.StatusPreconditionFailed)
	expect(60)
	check.OK(namespaces().RemoveSubscriptionExpirationTime(namespace))
	expect(unset)
}

func autoTopicCreation(env *scenario.Env) {
	name := scenario.NewNamespace()
	namespace, topic := scenario.ParsedNamespace(name), env.TopicIn(name)
	partitioned := utils.TopicAutoCreationConfig{Allow: true, Type: utils.Partitioned, Partitions: new(3)}
	check.OK(namespaces().SetTopicAutoCreation(namespace, partitioned))
	check.Equal("policy", check.Must(namespaces().GetTopicAutoCreation(namespace)), &partitioned)
	env.UnbatchedProducer(topic)
	check.Equal("partitions", check.Must(topics().GetMetadata(scenario.Parsed(topic))).Partitions, 3)

	check.OK(namespaces().SetTopicAutoCreation(namespace, utils.TopicAutoCreationConfig{Allow: false}))
	_, err := env.Client().CreateProducer(pulsar.ProducerOptions{Topic: topic + "-new"})
	check.Refused("a producer of a new topic", err, "TopicNotFound")

	check.OK(namespaces().RemoveTopicAutoCreation(namespace))
	check.Equal("removed policy", check.Must(namespaces().GetTopicAutoCreation(namespace)), nil)
	env.UnbatchedProducer(topic + "-new")
}

func autoSubscriptionCreation(env *scenario.Env) {
	type override = utils.AutoSubscriptionCreationOverride
	const route = "autoSubscriptionCreation"
	setOnNamespace := func(namespace string, policy override) error {
		return direct().Post(namespacePath(namespace, route), policy)
	}
	layeredPolicy[override]{
		ofNamespace:       override{AllowAutoSubscriptionCreation: false},
		ofTopic:           override{AllowAutoSubscriptionCreation: true},
		getOnNamespace:    getDirectly[override](route),
		setOnNamespace:    setOnNamespace,
		removeOnNamespace: removeDirectly(route),
		getOnTopic:        topicPolicies().GetAutoSubscriptionCreation,
		setOnTopic:        topicPolicies().SetAutoSubscriptionCreation,
		removeOnTopic:     topicPolicies().RemoveAutoSubscriptionCreation,
	}.checkLayers(env)

	namespace := scenario.NewNamespace()
	check.OK(setOnNamespace(namespace, override{AllowAutoSubscriptionCreation: false}))
	options := pulsar.ConsumerOptions{Topic: scenario.Create(env.TopicIn(namespace), 0)}
	check.Refused("a new subscription", check.ErrorOf(env.TrySubscribe(options)), "SubscriptionNotFound")
	check.OK(subscriptions().Create(scenario.Parsed(options.Topic), scenario.Subscription, utils.Earliest))
	env.Subscribe(options)
}
