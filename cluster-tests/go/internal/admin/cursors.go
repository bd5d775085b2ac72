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

func cursorResetsToAnID(env *scenario.Env) {
	topic := subscribedTopic(env)
	ids := messages.Send(env.UnbatchedProducer(env.Topic()), messages.Numbers(0, 5)...)
	check.OK(subscriptions().ClearBacklog(topic, scenario.Subscription))
	check.OK(subscriptions().ResetCursorToMessageID(topic, scenario.Subscription, adminID(ids[2])))
	checkDelivered(env, "2", "3", "4")
}

func cursorResetsToATime(env *scenario.Env) {
	topic, producer := subscribedTopic(env), env.UnbatchedProducer(env.Topic())
	messages.Send(producer, "a", "b")
	between := messages.NextMillisecond()
	messages.Send(producer, "c", "d")
	check.OK(subscriptions().ResetCursorToTimestamp(topic, scenario.Subscription, between.UnixMilli()))
	checkDelivered(env, "c", "d")
}

func cursorResetsAfterAnID(env *scenario.Env) {
	topic := subscribedTopic(env)
	id := messages.Send(env.UnbatchedProducer(env.Topic()), messages.Numbers(0, 5)...)[2]
	resetCursor(topic, map[string]any{"ledgerId": id.LedgerID(), "entryId": id.EntryID(), "excluded": true})
	checkDelivered(env, "3", "4")
}

func cursorResetsIntoABatch(env *scenario.Env) {
	topic := subscribedTopic(env)
	id := messages.Send(env.Producer(messages.OneBatchPerSend(env.Topic())), messages.Numbers(0, 10)...)[6]
	resetCursor(topic, map[string]any{"ledgerId": id.LedgerID(), "entryId": id.EntryID(), "batchIndex": id.BatchIdx()})
	checkDelivered(env, "6", "7", "8", "9")
}

func cursorSkips(env *scenario.Env) {
	topic := subscribedTopic(env)
	messages.Send(env.UnbatchedProducer(env.Topic()), messages.Numbers(0, 5)...)
	check.OK(subscriptions().SkipMessages(topic, scenario.Subscription, 3))
	checkDelivered(env, "3", "4")
	check.OK(subscriptions().ClearBacklog(topic, scenario.Subscription))
	checkDelivered(env)
}

func oldMessagesExpire(env *scenario.Env) {
	topic := subscribedTopic(env)
	messages.Send(env.UnbatchedProducer(env.Topic()), messages.Numbers(0, 5)...)
	check.OK(subscriptions().Create(topic, "spared", utils.Earliest))
	check.OK(subscriptions().ExpireMessages(topic, scenario.Subscription, ageOneSecond()))
	check.Eventually(func() {
		check.Equal("totalMsgExpired", scenario.SubscriptionStats(env.Topic()).TotalMsgExpired, 5)
	})

	check.Equal("another's backlog", check.Must(topics().GetStats(topic)).Subscriptions["spared"].MsgBacklog, 5)
	checkDelivered(env)
}

func oldMessagesExpireEverywhere(env *scenario.Env) {
	topic := subscribedTopic(env)
	check.OK(subscriptions().Create(topic, "other", utils.Earliest))
	messages.Send(env.UnbatchedProducer(env.Topic()), messages.Numbers(0, 5)...)
	check.OK(subscriptions().ExpireAllMessages(topic, ageOneSecond()))
	check.Eventually(func() {
		stats := check.Must(topics().GetStats(topic)).Subscriptions
		check.Equal("expired", []int64{stats[scenario.Subscription].TotalMsgExpired, stats["other"].TotalMsgExpired}, []int64{5, 5})
	})
	checkDelivered(env)
}

// ageOneSecond lets the messages so far pass the least age at which they can be expired, and gives that age.
func ageOneSecond() (seconds int64) {
	time.Sleep(1100 * time.Millisecond)
	return 1
}

func resetCursor(topic utils.TopicName, body map[string]any) {
	path := fmt.Sprintf("/admin/v2/%s/subscription/%s/resetcursor", topic.GetRestPath(), scenario.Subscription)
	check.OK(direct().Post(path, body))
}

// checkDelivered wants the usual subscription to hold these payloads and no others.
func checkDelivered(env *scenario.Env, payloads ...string) {
	messages.Send(env.UnbatchedProducer(env.Topic()), messages.Marker)
	consumer := env.Subscribe(pulsar.ConsumerOptions{Topic: env.Topic(), EnableBatchIndexAcknowledgment: true})
	defer consumer.Close()
	for _, payload := range append(payloads, messages.Marker) {
		messages.Expect(consumer.Receive, payload)
	}
}
