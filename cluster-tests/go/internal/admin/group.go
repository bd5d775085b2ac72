// Package admin has the scenarios of pulsaradmin, on which pulsarctl and the Terraform provider are built.
package admin

import (
	"geminga/cluster-tests/internal/scenario"
)

// Group is run as `admin`.
var Group = scenario.Group{Scenarios: map[string]func(*scenario.Env){
	"tenants":                 tenantLifecycle,
	"namespaces":              namespaceLifecycle,
	"namespace-defaults":      namespaceTakesDefaultPolicies,
	"namespace-with-policies": namespaceKeepsItsFirstPolicies,
	"namespace-grants":        namespaceGrants,
	"topic-grants":            topicGrants,

	"plain-topics":       plainTopicLifecycle,
	"partitioned-topics": partitionedTopicLifecycle,
	"partitioned-shrink": partitionedTopicDoesNotShrink,
	"partitioned-delete": partitionedTopicIsNotDeletedAsPlain,
	"topic-properties":   topicPropertiesAreMerged,

	"subscriptions":          subscriptionLifecycle,
	"subscription-slash":     subscriptionNameSurvives("team/app"),
	"subscription-colon":     subscriptionNameSurvives("team:app"),
	"subscription-space":     subscriptionNameSurvives("team app"),
	"cursor-reset-by-id":     cursorResetsToAnID,
	"cursor-reset-by-time":   cursorResetsToATime,
	"cursor-reset-excluded":  cursorResetsAfterAnID,
	"cursor-reset-in-batch":  cursorResetsIntoABatch,
	"cursor-skip":            cursorSkips,
	"cursor-expire":          oldMessagesExpire,
	"cursor-expire-all":      oldMessagesExpireEverywhere,
	"message-peek":           peekLeavesTheBacklog,
	"message-by-id":          messagesAreFoundByID,
	"message-id-by-time":     idIsFoundByTime,
	"message-id-of-the-last": lastIDIsFound,

	"policy-retention":               retention,
	"policy-ttl":                     messageTTL,
	"policy-deduplication":           deduplication,
	"policy-backlog-quota":           backlogQuota,
	"policy-unlimited-backlog":       unlimitedBacklogQuota,
	"policy-inactive-topics":         inactiveTopics,
	"policy-persistence":             persistence,
	"policy-subscription-expiry":     subscriptionExpiry,
	"policy-auto-topics":             autoTopicCreation,
	"policy-auto-subscriptions":      autoSubscriptionCreation,
	"policy-schema-strategy":         schemaStrategy,
	"policy-schema-validation":       schemaValidation,
	"policy-topic-schema-validation": topicSchemaValidation,
	"policy-schema-auto-update":      schemaAutoUpdate,

	"schema-versions": schemaVersionsAreKept,
	"schema-refusals": badSchemasAreRefused,
	"schema-deletion": deletedSchemaFreesTheTopic,

	"stats-topic":       topicStats,
	"stats-partitioned": partitionedStats,
	"stats-backlog":     backlogStats,
	"stats-consumer":    consumerStats,
	"stats-rates":       rateStats,
}}
