package failover

import (
	"bytes"
	"fmt"
	"strconv"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

const (
	keyCount  = 20
	noTimeout = -1
	chunkSize = 32 * 1024
)

// flow is a run of numbered messages, through a kill.
type flow struct {
	kind      pulsar.SubscriptionType
	consumers int
	// count is the least that is sent. A third comes before the kill, and the rest after it.
	count   int
	batched bool
	// padding makes each message so many bytes longer, and chunked.
	padding int
}

func (f flow) run(env *scenario.Env) {
	awaitAllNodes()
	topic := f.createTopic(env)
	seen := f.consume(env, topic)
	out := &publisher{flow: f, producer: env.Producer(pulsar.ProducerOptions{
		Topic:               topic,
		SendTimeout:         noTimeout,
		DisableBatching:     !f.batched,
		EnableChunking:      f.padding > 0,
		ChunkMaxMessageSize: chunkSize,
		BackOffPolicyFunc:   newSteadyBackoff,
	})}

	out.send(f.count / 3)
	seen.await(f.count / 6)
	out.sendDuring(func() { killOwner(topic) })
	out.send(f.count - f.count/3)
	out.awaitReceipts()

	f.checkOrder(seen.await(out.sent))
	awaitAllNodes()
	f.audit(env, topic, out)
}

func (f flow) createTopic(env *scenario.Env) string {
	namespace, namespaces := scenario.NewNamespace(), scenario.Admin().Namespaces()
	check.OK(namespaces.SetDeduplicationStatus(namespace, true))
	check.OK(namespaces.SetRetention(namespace, utils.NewRetentionPolicies(60, 1024)))
	return scenario.Create(env.TopicIn(namespace), 0)
}

func (f flow) message(n int) *pulsar.ProducerMessage {
	return &pulsar.ProducerMessage{
		Key:     fmt.Sprint("key-", n%keyCount),
		Payload: append(fmt.Append(nil, n, " "), messages.Pattern(f.padding, n)...),
	}
}

// numberOf also checks that the message is intact.
func (f flow) numberOf(message pulsar.Message) int {
	number, _, _ := bytes.Cut(message.Payload(), []byte(" "))
	n := check.Must(strconv.Atoi(string(number)))
	sent := f.message(n)
	check.That(message.Key() == sent.Key && bytes.Equal(message.Payload(), sent.Payload), "message %d is damaged", n)
	return n
}

// checkOrder looks at first deliveries, since a kill may repeat any message whose ack was under way.
func (f flow) checkOrder(firstDeliveries []int) {
	if f.kind == pulsar.Shared {
		return
	}
	lanes := 1
	if f.kind == pulsar.KeyShared {
		lanes = keyCount
	}
	latest := make([]int, lanes)
	for _, n := range firstDeliveries {
		check.That(n >= latest[n%lanes], "message %d first came after message %d", n, latest[n%lanes])
		latest[n%lanes] = n
	}
}

// audit wants each message stored once, in order.
func (f flow) audit(env *scenario.Env, topic string, out *publisher) {
	// One more shows that no copy follows the last of the others.
	out.send(1)
	out.awaitReceipts()
	reader := env.Reader(pulsar.ReaderOptions{Topic: topic})
	for n := range out.sent {
		check.Equal("stored message", f.numberOf(messages.Next(reader.Next)), n)
	}
}
