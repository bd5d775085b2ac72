package admin

import (
	"net/http"
	"slices"

	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/admin"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/rest"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/scenario"
)

const cluster = "standalone"

func tenants() admin.Tenants             { return scenario.Admin().Tenants() }
func namespaces() admin.Namespaces       { return scenario.Admin().Namespaces() }
func topics() admin.Topics               { return scenario.Admin().Topics() }
func subscriptions() admin.Subscriptions { return scenario.Admin().Subscriptions() }
func schemas() admin.Schema              { return scenario.Admin().Schemas() }

func topicPolicies() admin.TopicPolicies {
	return check.Must(admin.TopicPoliciesOf(scenario.Admin(), false))
}

// direct is the library's own transport, for the routes and fields that it has no call for.
func direct() *rest.Client {
	return &rest.Client{ServiceURL: scenario.Setting("ADMIN_URL"), HTTPClient: &http.Client{Timeout: check.Patience}}
}

func sorted[T ~string](names []T) []T {
	return slices.Sorted(slices.Values(names))
}
