package admin

import (
	"context"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

func backlogQuota(env *scenario.Env) {
	checkQuotas(env, utils.NewBacklogQuota(1<<20, -1, utils.ProducerException),
		utils.NewBacklogQuota(2<<20, -1, utils.ConsumerBacklogEviction))
}

func unlimitedBacklogQuota(env *scenario.Env) {
	unlimited := utils.NewBacklogQuota(-1, -1, utils.ProducerException)
	checkQuotas(env, unlimited, utils.NewBacklogQuota(-1, -1, utils.ProducerRequestHold))

	namespace := scenario.NewNamespace()
	check.OK(namespaces().SetBacklogQuota(namespace, unlimited, utils.DestinationStorage))
	env.Subscribe(pulsar.ConsumerOptions{Topic: env.TopicIn(namespace)}).Close()
	// A quota is checked when a producer attaches, so the second meets a backlog.
	for range 2 {
		messages.Send(env.UnbatchedProducer(env.TopicIn(namespace)), "admitted")
	}
}

func checkQuotas(env *scenario.Env, ofNamespace, ofTopic utils.BacklogQuota) {
	layeredPolicy[utils.BacklogQuota]{
		ofNamespace: ofNamespace,
		ofTopic:     ofTopic,
		getOnNamespace: func(namespace string) (*utils.BacklogQuota, error) {
			return storageQuota(namespaces().GetBacklogQuotaMap(namespace))
		},
		setOnNamespace: func(namespace string, quota utils.BacklogQuota) error {
			return namespaces().SetBacklogQuota(namespace, quota, utils.DestinationStorage)
		},
		removeOnNamespace: namespaces().RemoveBacklogQuota,
		getOnTopic: func(ctx context.Context, topic utils.TopicName, applied bool) (*utils.BacklogQuota, error) {
			return storageQuota(topicPolicies().GetBacklogQuotaMap(ctx, topic, applied))
		},
		setOnTopic: func(ctx context.Context, topic utils.TopicName, quota utils.BacklogQuota) error {
			return topicPolicies().SetBacklogQuota(ctx, topic, quota, utils.DestinationStorage)
		},
		removeOnTopic: func(ctx context.Context, topic utils.TopicName) error {
			return topicPolicies().RemoveBacklogQuota(ctx, topic, utils.DestinationStorage)
		},
	}.checkLayers(env)
}

func storageQuota(quotas map[utils.BacklogQuotaType]utils.BacklogQuota, err error) (*utils.BacklogQuota, error) {
	return nilIf(utils.BacklogQuota{}, quotas[utils.DestinationStorage], err)
}
