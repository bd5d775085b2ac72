package failover

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/scenario"
)

// deliveries is what the consumers of a flow have received.
type deliveries struct {
	mutex   sync.Mutex
	known   map[int]bool
	first   []int
	failure error
}

// consume attaches the flow's consumers, which receive and ack in the background.
func (f flow) consume(env *scenario.Env, topic string) *deliveries {
	seen := &deliveries{known: map[int]bool{}}
	for range f.consumers {
		consumer := env.Subscribe(pulsar.ConsumerOptions{
			Topic: topic, Type: f.kind, ReceiverQueueSize: 100, BackOffPolicyFunc: newSteadyBackoff,
		})
		go func() {
			seen.fail(check.Catch(func() {
				for {
					message := check.Must(consumer.Receive(context.Background()))
					seen.add(f.numberOf(message))
					// An ack that is lost with the connection only causes a redelivery.
					_ = consumer.Ack(message)
				}
			}))
		}()
	}
	return seen
}

func (d *deliveries) add(n int) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if !d.known[n] {
		d.known[n], d.first = true, append(d.first, n)
	}
}

func (d *deliveries) fail(err error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.failure = errors.Join(d.failure, err)
}

// await waits for all the messages below a number, and gives the order in which messages first came.
func (d *deliveries) await(count int) (first []int) {
	var failure error
	check.Eventually(func() {
		d.mutex.Lock()
		defer d.mutex.Unlock()
		first, failure = slices.Clone(d.first), d.failure
		for n := 0; n < count && failure == nil; n++ {
			check.That(d.known[n], "message %d was not delivered; %d of %d were", n, len(first), count)
		}
	})
	check.OK(failure)
	return first
}
