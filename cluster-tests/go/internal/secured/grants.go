package secured

import (
	"net/http"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

const unauthorized = "AuthorizationError"

func grantsDecide(identity credentials) func(*scenario.Env) {
	return func(env *scenario.Env) {
		namespace := scenario.NewNamespace()
		topic := scenario.Create(env.TopicIn(namespace), 0)
		client := env.NewClient(clientOptions(identity))
		check.Refused("producing with no grant", check.ErrorOf(produce(client, topic)), unauthorized)

		grant(namespace, "produce")
		producer := check.Must(produce(client, topic))
		check.Refused("consuming with a grant to produce", check.ErrorOf(subscribe(client, topic)), unauthorized)

		grant(namespace, "produce", "consume")
		consumer := check.Must(subscribe(client, topic))
		messages.Send(producer, "secret")
		messages.Expect(consumer.Receive, "secret")
		producer.Close()
		consumer.Close()

		check.OK(scenario.Admin().Namespaces().RevokeNamespacePermission(scenario.ParsedNamespace(namespace), appRole))
		// A revocation takes a moment to reach every node.
		check.Eventually(func() {
			check.Refused("producing after a revocation", check.ErrorOf(produce(client, topic)), unauthorized)
		})
	}
}

// Every client with an HTTP URL reconfigures the process's default transport, so no other scenario may have one.
func lookupsWorkOverHTTPS(env *scenario.Env) {
	for _, identity := range []credentials{appToken, appCertificate} {
		namespace := scenario.NewNamespace()
		grant(namespace, "produce", "consume")
		options := clientOptions(identity)
		options.URL = scenario.Setting("ADMIN_URL")
		checkMessagesPass(env.NewClient(options), scenario.Create(env.TopicIn(namespace), 3))
		// The next client must make its own handshakes.
		http.DefaultClient.CloseIdleConnections()
	}
}

func topicGrantCoversOnlyItsPartitions(env *scenario.Env) {
	granted := scenario.Create(env.Topic(), 3)
	other := scenario.Create(env.Topic()+"-other", 0)
	check.OK(scenario.Admin().Topics().GrantPermission(scenario.Parsed(granted), appRole, []utils.AuthAction{"produce", "consume"}))

	client := env.NewClient(clientOptions(appToken))
	checkMessagesPass(client, granted)
	check.Refused("producing to another topic", check.ErrorOf(produce(client, other)), unauthorized)
}

func checkMessagesPass(client pulsar.Client, topic string) {
	consumer := check.Must(subscribe(client, topic))
	messages.Send(check.Must(produce(client, topic)), messages.Numbers(0, 9)...)
	messages.ExpectInAnyOrder(consumer.Receive, messages.Numbers(0, 9)...)
}

func grant(namespace string, actions ...utils.AuthAction) {
	check.OK(scenario.Admin().Namespaces().GrantNamespacePermission(scenario.ParsedNamespace(namespace), appRole, actions))
}

func produce(client pulsar.Client, topic string) (pulsar.Producer, error) {
	return client.CreateProducer(pulsar.ProducerOptions{Topic: topic, DisableBatching: true})
}

func subscribe(client pulsar.Client, topic string) (pulsar.Consumer, error) {
	return client.Subscribe(pulsar.ConsumerOptions{Topic: topic, SubscriptionName: scenario.Subscription})
}
