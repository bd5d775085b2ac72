package admin

import (
	"net/http"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

func subscriptionLifecycle(env *scenario.Env) {
	topic := scenario.Parsed(env.Topic())
	producer := env.UnbatchedProducer(env.Topic())
	ids := messages.Send(producer, "a", "b", "c")
	check.OK(subscriptions().Create(topic, "earliest", utils.Earliest))
	check.OK(subscriptions().Create(topic, "middle", adminID(ids[1])))
	check.OK(subscriptions().Create(topic, "latest", utils.Latest))
	check.Status("creating one again", subscriptions().Create(topic, "latest", utils.Latest), http.StatusConflict)
	messages.Send(producer, "d")

	for name, first := range map[string]string{"earliest": "a", "middle": "b", "latest": "d"} {
		consumer := env.Subscribe(pulsar.ConsumerOptions{Topic: env.Topic(), SubscriptionName: name})
		messages.Expect(consumer.Receive, first)
		check.Status("deleting one in use", subscriptions().Delete(topic, name), http.StatusPreconditionFailed)
		consumer.Close()
	}
	check.OK(subscriptions().Delete(topic, "middle"))
	check.Equal("subscriptions", sorted(check.Must(subscriptions().List(topic))), []string{"earliest", "latest"})
	check.Status("deleting it again", subscriptions().Delete(topic, "middle"), http.StatusNotFound)
}

// The library encodes a subscription's name twice.
func subscriptionNameSurvives(name string) func(*scenario.Env) {
	return func(env *scenario.Env) {
		topic := scenario.Parsed(env.Topic())
		ids := messages.Send(env.UnbatchedProducer(env.Topic()), "a", "b", "c")
		check.OK(subscriptions().Create(topic, name, utils.Latest))
		check.Equal("subscriptions", check.Must(subscriptions().List(topic)), []string{name})

		check.OK(subscriptions().ResetCursorToMessageID(topic, name, adminID(ids[1])))
		check.OK(subscriptions().SkipMessages(topic, name, 1))
		check.Equal("peeked", payloadsOf(check.Must(subscriptions().PeekMessages(topic, name, 1))), []string{"c"})
		consumer := env.Subscribe(pulsar.ConsumerOptions{Topic: env.Topic(), SubscriptionName: name})
		messages.Expect(consumer.Receive, "c")
		consumer.Close()

		check.OK(subscriptions().Delete(topic, name))
		check.Equal("subscriptions left", sorted(check.Must(subscriptions().List(topic))), nil)
	}
}

// subscribedTopic creates the scenario's topic with the usual subscription, and no consumer.
func subscribedTopic(env *scenario.Env) utils.TopicName {
	topic := scenario.Parsed(scenario.Create(env.Topic(), 0))
	check.OK(subscriptions().Create(topic, scenario.Subscription, utils.Earliest))
	return topic
}

func adminID(id pulsar.MessageID) utils.MessageID {
	return utils.MessageID{LedgerID: id.LedgerID(), EntryID: id.EntryID(), PartitionIndex: -1}
}
