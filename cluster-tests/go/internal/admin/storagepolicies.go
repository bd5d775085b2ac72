package admin

import (
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/cluster-tests/internal/scenario"
)

func retention(env *scenario.Env) {
	layeredPolicy[utils.RetentionPolicies]{
		ofNamespace:       utils.NewRetentionPolicies(60, 100),
		ofTopic:           utils.NewRetentionPolicies(-1, -1),
		getOnNamespace:    namespaces().GetRetention,
		setOnNamespace:    namespaces().SetRetention,
		removeOnNamespace: namespaces().RemoveRetention,
		getOnTopic:        topicPolicies().GetRetention,
		setOnTopic:        topicPolicies().SetRetention,
		removeOnTopic:     topicPolicies().RemoveRetention,
	}.checkLayers(env)
}

func messageTTL(env *scenario.Env) {
	layeredPolicy[int]{
		ofNamespace: 3600,
		ofTopic:     600,
		getOnNamespace: func(namespace string) (*int, error) {
			seconds, err := namespaces().GetNamespaceMessageTTL(namespace)
			return nilIf(-1, seconds, err)
		},
		setOnNamespace:    namespaces().SetNamespaceMessageTTL,
		removeOnNamespace: namespaces().RemoveNamespaceMessageTTL,
		getOnTopic:        topicPolicies().GetMessageTTL,
		setOnTopic:        topicPolicies().SetMessageTTL,
		removeOnTopic:     topicPolicies().RemoveMessageTTL,
	}.checkLayers(env)
}

func deduplication(env *scenario.Env) {
	layeredPolicy[bool]{
		ofNamespace:       true,
		ofTopic:           false,
		getOnNamespace:    getDirectly[bool]("deduplication"),
		setOnNamespace:    namespaces().SetDeduplicationStatus,
		removeOnNamespace: removeDirectly("deduplication"),
		getOnTopic:        topicPolicies().GetDeduplicationStatus,
		setOnTopic:        topicPolicies().SetDeduplicationStatus,
		removeOnTopic:     topicPolicies().RemoveDeduplicationStatus,
	}.checkLayers(env)
}

func persistence(env *scenario.Env) {
	// The library has one type for a namespace's and another for a topic's.
	layeredPolicy[utils.PersistenceData]{
		ofNamespace:    utils.PersistenceData{BookkeeperEnsemble: 1, BookkeeperWriteQuorum: 1, BookkeeperAckQuorum: 1},
		ofTopic:        utils.PersistenceData{BookkeeperEnsemble: 3, BookkeeperWriteQuorum: 3, BookkeeperAckQuorum: 2},
		getOnNamespace: getDirectly[utils.PersistenceData]("persistence"),
		setOnNamespace: func(namespace string, it utils.PersistenceData) error {
			return namespaces().SetPersistence(namespace, utils.NewPersistencePolicies(
				int(it.BookkeeperEnsemble), int(it.BookkeeperWriteQuorum), int(it.BookkeeperAckQuorum), 0))
		},
		removeOnNamespace: namespaces().RemovePersistence,
		getOnTopic:        topicPolicies().GetPersistence,
		setOnTopic:        topicPolicies().SetPersistence,
		removeOnTopic:     topicPolicies().RemovePersistence,
	}.checkLayers(env)
}
