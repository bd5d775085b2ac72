package admin

import (
	"fmt"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

// Brokers measure rates over windows of their own, so this keeps up some traffic until each rate has shown.
// What is exact whatever the window is the ratio of bytes to messages.
func rateStats(env *scenario.Env) {
	const expiring = "expiring"
	topic := subscribedTopic(env)
	check.OK(subscriptions().Create(topic, expiring, utils.Earliest))
	producer := env.UnbatchedProducer(env.Topic())
	consumer := env.Subscribe(pulsar.ConsumerOptions{Topic: env.Topic(), Type: pulsar.Shared, NackRedeliveryDelay: time.Millisecond})
	makeTraffic := func() {
		messages.Send(producer, sizedPayloads(1)...)
		consumer.Nack(messages.Next(consumer.Receive))
		messages.Ack(consumer, messages.Next(consumer.Receive))
	}
	makeTraffic()
	check.OK(subscriptions().ExpireMessages(topic, expiring, ageOneSecond()))

	shown := map[string]bool{}
	check.Eventually(func() {
		makeTraffic()
		stats := check.Must(topics().GetStats(topic))
		publisher, subscription := stats.Publishers[0], stats.Subscriptions[scenario.Subscription]
		reader := subscription.Consumers[0]
		wrong := map[string]string{}
		note := func(name string, value float64, plausible bool) {
			if shown[name] = shown[name] || plausible; !shown[name] {
				wrong[name] = fmt.Sprint(value)
			}
		}
		for name, rate := range map[string]float64{
			"subscription's messageAckRate": subscription.MessageAckRate,
			"subscription's msgRateExpired": stats.Subscriptions[expiring].MsgRateExpired,
			"consumer's msgRateRedeliver":   reader.MsgRateRedeliver,
		} {
			note(name, rate, rate > 0)
		}
		for name, size := range map[string]float64{
			"topic's msgThroughputIn/msgRateIn":          stats.MsgThroughputIn / stats.MsgRateIn,
			"publisher's msgThroughputIn/msgRateIn":      publisher.MsgThroughputIn / publisher.MsgRateIn,
			"publisher's averageMsgSize":                 publisher.AverageMsgSize,
			"subscription's msgThroughputOut/msgRateOut": subscription.MsgThroughputOut / subscription.MsgRateOut,
			"consumer's msgThroughputOut/msgRateOut":     reader.MsgThroughputOut / reader.MsgRateOut,
		} {
			note(name, size, payloadSize <= size && size <= largestEntry)
		}
		check.That(len(wrong) == 0, "never plausible: %v", wrong)
	})
}
