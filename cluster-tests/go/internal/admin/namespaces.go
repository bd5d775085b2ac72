package admin

import (
	"net/http"

	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/scenario"
)

func namespaceLifecycle(*scenario.Env) {
	tenant := scenario.UniqueName()
	namespace := tenant + "/orders"
	check.Status("creating it with no tenant", namespaces().CreateNamespace(namespace), http.StatusNotFound)
	check.OK(tenants().Create(utils.TenantData{Name: tenant, AllowedClusters: []string{cluster}}))
	check.OK(namespaces().CreateNamespace(namespace))
	check.Status("creating it again", namespaces().CreateNamespace(namespace), http.StatusConflict)
	check.Equal("namespaces", check.Must(namespaces().GetNamespaces(tenant)), []string{namespace})
	check.Status("deleting its tenant", tenants().Delete(tenant), http.StatusConflict)

	check.OK(namespaces().DeleteNamespace(namespace))
	check.Status("reading it once deleted", check.ErrorOf(namespaces().GetPolicies(namespace)), http.StatusNotFound)
}

// This is the body that pulsarctl sends: every field, with nulls, empty maps and UNDEFINED.
func namespaceTakesDefaultPolicies(*scenario.Env) {
	checkPoliciesAreKept(*utils.NewDefaultPolicies())
}

func namespaceKeepsItsFirstPolicies(env *scenario.Env) {
	policies := *utils.NewDefaultPolicies()
	policies.RetentionPolicies = new(utils.NewRetentionPolicies(30, 100))
	policies.MessageTTLInSeconds = new(3600)
	policies.DeduplicationEnabled = new(true)
	policies.BacklogQuotaMap[utils.DestinationStorage] = utils.NewBacklogQuota(1<<20, -1, utils.ProducerException)
	policies.Persistence = new(utils.NewPersistencePolicies(1, 1, 1, 0))
	policies.TopicAutoCreationConfig = &utils.TopicAutoCreationConfig{Allow: true, Type: utils.Partitioned, Partitions: new(2)}
	policies.SchemaCompatibilityStrategy = utils.SchemaCompatibilityStrategyBackward
	policies.SchemaValidationEnforced = true
	policies.IsAllowAutoUpdateSchema = new(false)
	policies.AuthPolicies.NamespaceAuth["app"] = []utils.AuthAction{"consume"}

	namespace := checkPoliciesAreKept(policies)
	check.Equal("partitions of a new topic", len(check.Must(env.Client().TopicPartitions(env.TopicIn(namespace)))), 2)
}

func checkPoliciesAreKept(sent utils.Policies) (namespace string) {
	namespace = "public/" + scenario.UniqueName()
	sent.ReplicationClusters = []string{cluster}
	check.OK(namespaces().CreateNsWithPolices(namespace, sent))

	got := check.Must(namespaces().GetPolicies(namespace))
	check.Equal("clusters", got.ReplicationClusters, sent.ReplicationClusters)
	check.Equal("retention", got.RetentionPolicies, sent.RetentionPolicies)
	check.Equal("TTL", got.MessageTTLInSeconds, sent.MessageTTLInSeconds)
	check.Equal("deduplication", got.DeduplicationEnabled, sent.DeduplicationEnabled)
	check.Equal("quota", got.BacklogQuotaMap[utils.DestinationStorage], sent.BacklogQuotaMap[utils.DestinationStorage])
	check.Equal("persistence", got.Persistence, sent.Persistence)
	check.Equal("topic creation", got.TopicAutoCreationConfig, sent.TopicAutoCreationConfig)
	check.Equal("schema strategy", got.SchemaCompatibilityStrategy, sent.SchemaCompatibilityStrategy)
	check.Equal("schema validation", got.SchemaValidationEnforced, sent.SchemaValidationEnforced)
	// Pulsar fills in the default.
	allowed := func(policy *bool) bool { return policy == nil || *policy }
	check.Equal("schema auto-update", allowed(got.IsAllowAutoUpdateSchema), allowed(sent.IsAllowAutoUpdateSchema))
	check.Equal("grants", got.AuthPolicies.NamespaceAuth, sent.AuthPolicies.NamespaceAuth)
	return namespace
}
