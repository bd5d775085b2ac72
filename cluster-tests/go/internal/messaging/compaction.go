package messaging

import (
	"reflect"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

func compactionKeepsLatestValues(env *scenario.Env) {
	producer := env.Producer(pulsar.ProducerOptions{Topic: env.Topic()})
	for _, update := range [][2]string{{"a", "a1"}, {"b", "b1"}, {"c", "c1"}, {"a", "a2"}, {"b", ""}, {"d", "d1"}} {
		put(producer, update[0], update[1])
	}
	topics, topic := scenario.Admin().Topics(), scenario.Parsed(env.Topic())
	check.OK(topics.Compact(topic))
	check.Eventually(func() { check.Equal("status", check.Must(topics.CompactStatus(topic)).Status, utils.SUCCESS) })

	put(producer, "c", "c2")
	readToTheEnd(env, pulsar.ReaderOptions{ReadCompacted: true}, "c1", "a2", "d1", "c2")
	readToTheEnd(env, pulsar.ReaderOptions{}, "a1", "b1", "c1", "a2", "", "d1", "c2")
}

func tableViewFollowsUpdates(env *scenario.Env) {
	topic, schema := scenario.Create(env.Topic(), 2), pulsar.NewStringSchema(nil)
	producer := env.Producer(pulsar.ProducerOptions{Topic: topic, Schema: schema})
	put(producer, "a", "old")
	put(producer, "a", "new")
	put(producer, "b", "doomed")

	view := check.Must(env.Client().CreateTableView(pulsar.TableViewOptions{
		Topic: topic, Schema: schema, SchemaValueType: reflect.TypeFor[*string](), Logger: log.DefaultNopLogger(),
	}))
	env.Defer(view.Close)
	check.Equal("first entries", view.Entries(), map[string]any{"a": new("new"), "b": new("doomed")})

	put(producer, "b", "")
	put(producer, "c", "late")
	check.Eventually(func() {
		// Entries would give the map that the view is updating.
		entries := []any{view.Get("a"), view.Get("b"), view.Get("c")}
		check.Equal("later entries", entries, []any{new("new"), nil, new("late")})
	})
}

// put deletes the key if the value is empty. The producer must batch: the client discards an empty entry as corrupt.
func put(producer pulsar.Producer, key, value string) {
	messages.SendOne(producer, pulsar.ProducerMessage{Key: key, Payload: []byte(value)})
}
