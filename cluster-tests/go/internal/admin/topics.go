package admin

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/scenario"
)

func plainTopicLifecycle(env *scenario.Env) {
	namespace := scenario.NewNamespace()
	name := scenario.Create(env.TopicIn(namespace), 0)
	topic := scenario.Parsed(name)
	check.Status("creating it again", topics().Create(topic, 0), http.StatusConflict)
	check.Equal("partitions", check.Must(topics().GetMetadata(topic)).Partitions, 0)
	checkListed(namespace, nil, []string{name})

	producer := env.UnbatchedProducer(name)
	check.Status("deleting it while in use", topics().Delete(topic, false, true), http.StatusPreconditionFailed)
	producer.Close()
	check.OK(topics().Delete(topic, false, true))
	checkListed(namespace, nil, nil)
	check.Status("deleting it again", topics().Delete(topic, false, true), http.StatusNotFound)
}

func partitionedTopicLifecycle(env *scenario.Env) {
	namespace := scenario.NewNamespace()
	name := scenario.Create(env.TopicIn(namespace), 2)
	topic := scenario.Parsed(name)
	check.Status("creating it again", topics().Create(topic, 2), http.StatusConflict)

	check.OK(topics().Update(topic, 3))
	check.Equal("partitions", check.Must(topics().GetMetadata(topic)).Partitions, 3)
	partitions := []string{scenario.Partition(name, 0), scenario.Partition(name, 1), scenario.Partition(name, 2)}
	checkListed(namespace, []string{name}, partitions)

	check.OK(topics().Delete(topic, false, false))
	checkListed(namespace, nil, nil)
}

func partitionedTopicDoesNotShrink(env *scenario.Env) {
	topic := scenario.Parsed(scenario.Create(env.Topic(), 3))
	check.Status("shrinking it", topics().Update(topic, 1), http.StatusUnprocessableEntity)
	check.Equal("partitions", check.Must(topics().GetMetadata(topic)).Partitions, 3)
}

func partitionedTopicIsNotDeletedAsPlain(env *scenario.Env) {
	topic := scenario.Parsed(scenario.Create(env.Topic(), 2))
	check.Status("deleting it as a plain topic", topics().Delete(topic, false, true), http.StatusConflict)
	check.Equal("partitions", check.Must(topics().GetMetadata(topic)).Partitions, 2)
}

func topicPropertiesAreMerged(env *scenario.Env) {
	for _, partitions := range []int{0, 2} {
		topic := scenario.Parsed(fmt.Sprint(env.Topic(), partitions))
		check.OK(topics().CreateWithProperties(topic, partitions, map[string]string{"a": "1", "b": "1", "c": "1"}))
		check.OK(topics().UpdateProperties(topic, map[string]string{"b": "2", "d": "2"}))
		check.OK(topics().RemoveProperty(topic, "c"))
		check.Equal("properties", check.Must(topics().GetProperties(topic)), map[string]string{"a": "1", "b": "2", "d": "2"})
	}
}

func checkListed(namespace string, wantPartitioned, wantPlain []string) {
	partitioned, plain, err := topics().List(scenario.ParsedNamespace(namespace))
	check.OK(err)
	// Pulsar also lists the topic in which it keeps policies.
	plain = slices.DeleteFunc(plain, func(name string) bool { return strings.Contains(name, "/__") })
	check.Equal("partitioned topics", sorted(partitioned), wantPartitioned)
	check.Equal("plain topics and partitions", sorted(plain), wantPlain)
}
