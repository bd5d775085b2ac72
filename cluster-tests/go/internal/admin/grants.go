package admin

import (
	"slices"

	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/scenario"
)

type grants = map[string][]utils.AuthAction

func namespaceGrants(*scenario.Env) {
	namespace := scenario.ParsedNamespace(scenario.NewNamespace())
	checkGrants(namespace, namespaces().GrantNamespacePermission, namespaces().GetNamespacePermissions,
		namespaces().RevokeNamespacePermission)
}

func topicGrants(env *scenario.Env) {
	topic := scenario.Parsed(scenario.Create(env.Topic(), 2))
	checkGrants(topic, topics().GrantPermission, topics().GetPermissions, topics().RevokePermission)
}

func checkGrants[Target any](
	target Target,
	grant func(Target, string, []utils.AuthAction) error,
	list func(Target) (grants, error),
	revoke func(Target, string) error,
) {
	expect := func(want grants) {
		got := check.Must(list(target))
		for _, actions := range got {
			slices.Sort(actions)
		}
		check.Equal("grants", got, want)
	}
	everything := []utils.AuthAction{"consume", "functions", "packages", "produce", "sinks", "sources"}
	check.OK(grant(target, "till", []utils.AuthAction{"produce"}))
	check.OK(grant(target, "operator", everything))
	expect(grants{"till": {"produce"}, "operator": everything})

	check.OK(grant(target, "till", []utils.AuthAction{"consume"}))
	check.OK(revoke(target, "operator"))
	expect(grants{"till": {"consume"}})
}
