package scenario

import (
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/apache/pulsar-client-go/pulsaradmin"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/cluster-tests/internal/check"
)

// Admin is a super-user's client for ADMIN_URL.
var Admin = sync.OnceValue(func() pulsaradmin.Client {
	return check.Must(pulsaradmin.NewClient(&pulsaradmin.Config{
		WebServiceURL:         Setting("ADMIN_URL"),
		Token:                 os.Getenv("ADMIN_TOKEN"),
		TLSTrustCertsFilePath: os.Getenv("CA_FILE"),
	}))
})

// commonNamespace retains acked messages, for readers and seeks. No scenario may change it.
var commonNamespace = sync.OnceValue(func() string {
	namespace := NewNamespace()
	check.OK(Admin().Namespaces().SetRetention(namespace, utils.NewRetentionPolicies(60, 1024)))
	return namespace
})

// UniqueName lets a group be run again on the same cluster.
func UniqueName() string {
	return "go-" + strings.ToLower(rand.Text()[:10])
}

// NewNamespace creates one with no policies.
func NewNamespace() string {
	namespace := "public/" + UniqueName()
	check.OK(Admin().Namespaces().CreateNamespace(namespace))
	return namespace
}

// Topic names the scenario's topic in the common namespace. First use creates it.
func (e *Env) Topic() string {
	return e.TopicIn(commonNamespace())
}

// TopicIn names the scenario's topic in another namespace.
func (e *Env) TopicIn(namespace string) string {
	return fmt.Sprintf("persistent://%s/%s", namespace, e.name)
}

// Create makes the topic, a plain one if it has no partitions, and gives its name back.
func Create(topic string, partitions int) string {
	check.OK(Admin().Topics().Create(Parsed(topic), partitions))
	return topic
}

// Partition names one partition of a topic.
func Partition(topic string, index int) string {
	return fmt.Sprintf("%s-partition-%d", topic, index)
}

// Parsed is a topic's name as the admin client takes it.
func Parsed(topic string) utils.TopicName {
	return *check.Must(utils.GetTopicName(topic))
}

// ParsedNamespace is a namespace's name as some of the admin client's calls take it.
func ParsedNamespace(namespace string) utils.NameSpaceName {
	return *check.Must(utils.GetNamespaceName(namespace))
}

// SubscriptionStats are those of the usual subscription of a plain topic.
func SubscriptionStats(topic string) utils.SubscriptionStats {
	options := utils.GetStatsOptions{GetPreciseBacklog: true, SubscriptionBacklogSize: true, GetEarliestTimeInBacklog: true}
	stats, found := check.Must(Admin().Topics().GetStatsWithOption(Parsed(topic), options)).Subscriptions[Subscription]
	check.That(found, "the stats of %s lack the subscription", topic)
	return stats
}

// AwaitBacklog waits until the usual subscription has so many unacked messages.
func AwaitBacklog(topic string, backlog int64) {
	check.Eventually(func() { check.Equal("backlog", SubscriptionStats(topic).MsgBacklog, backlog) })
}
