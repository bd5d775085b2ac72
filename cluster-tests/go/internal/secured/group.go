// Package secured has the scenarios of a cluster with TLS, authentication and permissions.
package secured

import (
	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/scenario"
)

// Group is run as `secured`.
var Group = scenario.Group{Scenarios: map[string]func(*scenario.Env){
	"token":         grantsDecide(appToken),
	"certificate":   grantsDecide(appCertificate),
	"https-lookups": lookupsWorkOverHTTPS,
	"topic-grant":   topicGrantCoversOnlyItsPartitions,

	"no-credentials":   strangerIsRefused(func() pulsar.Authentication { return nil }),
	"forgery":          strangerIsRefused(forgedToken),
	"untrusted-broker": untrustedBrokerIsRefused,

	"rest-strangers":    restRefusesStrangers,
	"rest-tenant-admin": restAdmitsTenantAdmins,
}}
