package admin

import (
	"context"

	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/scenario"
)

// layeredPolicy is one that a namespace sets and a topic may override. An unset one reads as nil.
type layeredPolicy[T any] struct {
	ofNamespace, ofTopic T

	getOnNamespace    func(namespace string) (*T, error)
	setOnNamespace    func(namespace string, value T) error
	removeOnNamespace func(namespace string) error

	getOnTopic    func(ctx context.Context, topic utils.TopicName, applied bool) (*T, error)
	setOnTopic    func(ctx context.Context, topic utils.TopicName, value T) error
	removeOnTopic func(ctx context.Context, topic utils.TopicName) error
}

// checkLayers sets and removes the policy at both levels, and reads it in every way after each step.
func (p layeredPolicy[T]) checkLayers(env *scenario.Env) {
	ctx, namespace := context.Background(), scenario.NewNamespace()
	topic := scenario.Parsed(scenario.Create(env.TopicIn(namespace), 2))
	onNamespace := func(want *T) {
		check.Equal("on the namespace", check.Must(p.getOnNamespace(namespace)), want)
	}
	onTopic := func(own, applied *T) {
		// Pulsar spreads a topic's policies in the background.
		awaitAnswer("on the topic", own, func() (*T, error) { return p.getOnTopic(ctx, topic, false) })
		awaitAnswer("applied to the topic", applied, func() (*T, error) { return p.getOnTopic(ctx, topic, true) })
	}

	onNamespace(nil)
	check.OK(p.setOnNamespace(namespace, p.ofNamespace))
	onNamespace(&p.ofNamespace)
	onTopic(nil, &p.ofNamespace)

	check.OK(p.setOnTopic(ctx, topic, p.ofTopic))
	onTopic(&p.ofTopic, &p.ofTopic)
	onNamespace(&p.ofNamespace)

	check.OK(p.removeOnTopic(ctx, topic))
	onTopic(nil, &p.ofNamespace)
	check.OK(p.removeOnNamespace(namespace))
	onNamespace(nil)
}

// awaitAnswer waits out old values, but fails at once on an error.
func awaitAnswer[T any](what string, want T, read func() (T, error)) {
	var failure error
	check.Eventually(func() {
		var got T
		if got, failure = read(); failure == nil {
			check.Equal(what, got, want)
		}
	})
	check.OK(failure)
}

// nilIf is for the library's calls that give a special value for a policy that is not set.
func nilIf[T comparable](unset, value T, err error) (*T, error) {
	if value == unset {
		return nil, err
	}
	return &value, err
}

func namespacePath(namespace, policy string) string {
	return "/admin/v2/namespaces/" + namespace + "/" + policy
}

// getDirectly reads a namespace's policy that the library has no call for.
func getDirectly[T any](policy string) func(string) (*T, error) {
	return func(namespace string) (value *T, err error) {
		err = direct().Get(namespacePath(namespace, policy), &value)
		return value, err
	}
}

func removeDirectly(policy string) func(string) error {
	return func(namespace string) error { return direct().Delete(namespacePath(namespace, policy)) }
}
