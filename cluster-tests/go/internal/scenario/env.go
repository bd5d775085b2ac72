package scenario

import (
	"cmp"
	"os"
	"slices"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
)

// Subscription is the name that a consumer gets unless it asks for another.
const Subscription = "sub"

// Env belongs to one scenario. Its connections are its own, so that dropping one disturbs no other.
type Env struct {
	name     string
	log      clientLog
	client   pulsar.Client
	cleanups []func()
}

// Defer has the clean-up run once the scenario has passed, before those given earlier.
func (e *Env) Defer(cleanup func()) {
	e.cleanups = append(e.cleanups, cleanup)
}

func (e *Env) close() {
	for _, cleanup := range slices.Backward(e.cleanups) {
		cleanup()
	}
}

// NewClient makes a further client, by default for SERVICE_URL.
func (e *Env) NewClient(options pulsar.ClientOptions) pulsar.Client {
	options.URL = cmp.Or(options.URL, Setting("SERVICE_URL"))
	options.OperationTimeout = cmp.Or(options.OperationTimeout, check.Patience)
	options.Logger = e.log.logger()
	client := check.Must(pulsar.NewClient(options))
	e.Defer(client.Close)
	return client
}

// Client is the scenario's usual client.
func (e *Env) Client() pulsar.Client {
	if e.client == nil {
		e.client = e.NewClient(pulsar.ClientOptions{})
	}
	return e.client
}

// Producer attaches one with these options.
func (e *Env) Producer(options pulsar.ProducerOptions) pulsar.Producer {
	return check.Must(e.Client().CreateProducer(options))
}

// UnbatchedProducer stores each message as an entry of its own.
func (e *Env) UnbatchedProducer(topic string) pulsar.Producer {
	return e.Producer(pulsar.ProducerOptions{Topic: topic, DisableBatching: true})
}

// TrySubscribe starts a new subscription at the earliest message.
func (e *Env) TrySubscribe(options pulsar.ConsumerOptions) (pulsar.Consumer, error) {
	options.SubscriptionName = cmp.Or(options.SubscriptionName, Subscription)
	options.SubscriptionInitialPosition = pulsar.SubscriptionPositionEarliest
	return e.Client().Subscribe(options)
}

// Subscribe is TrySubscribe that must succeed.
func (e *Env) Subscribe(options pulsar.ConsumerOptions) pulsar.Consumer {
	return check.Must(e.TrySubscribe(options))
}

// Reader starts at the earliest message unless it is given another.
func (e *Env) Reader(options pulsar.ReaderOptions) pulsar.Reader {
	if options.StartMessageID == nil {
		options.StartMessageID = pulsar.EarliestMessageID()
	}
	return check.Must(e.Client().CreateReader(options))
}

// Setting is an environment variable that the harness must have set.
func Setting(name string) string {
	value := os.Getenv(name)
	check.That(value != "", "%s is not set", name)
	return value
}

// Warnings are the latest that the scenario's clients have logged.
func (e *Env) Warnings() string {
	return e.log.tail()
}
