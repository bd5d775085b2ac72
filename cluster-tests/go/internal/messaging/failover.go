package messaging

import (
	"sync"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

// roles holds whether each consumer, by name, was last told that it is active.
type roles struct{ sync.Map }

func (r *roles) BecameActive(consumer pulsar.Consumer, _ string, _ int32) {
	r.Store(consumer.Name(), true)
}

func (r *roles) BecameInactive(consumer pulsar.Consumer, _ string, _ int32) {
	r.Store(consumer.Name(), false)
}

func (r *roles) await(consumer pulsar.Consumer, active bool) {
	check.Eventually(func() {
		told, _ := r.Load(consumer.Name())
		check.Equal("whether "+consumer.Name()+" is active", told, any(active))
	})
}

func failoverTakesOver(env *scenario.Env) {
	// The first partition goes to the first consumer by name. On a plain topic, Pulsar's choice is by a hash.
	topic, told := scenario.Create(env.Topic(), 1), &roles{}
	active := env.Subscribe(pulsar.ConsumerOptions{Topic: topic, Type: pulsar.Failover, Name: "a", EventListener: told})
	told.await(active, true)
	standby := env.Subscribe(pulsar.ConsumerOptions{Topic: topic, Type: pulsar.Failover, Name: "b", EventListener: told})
	told.await(standby, false)
	messages.Send(env.UnbatchedProducer(topic), messages.Numbers(0, 10)...)

	messages.Ack(active, messages.Expect(active.Receive, messages.Numbers(0, 10)...)[:4]...)
	active.Close()
	told.await(standby, true)
	messages.Expect(standby.Receive, messages.Numbers(4, 10)...)
}
