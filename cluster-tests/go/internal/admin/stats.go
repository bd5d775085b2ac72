package admin

import (
	"slices"
	"strings"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

// A stored message is somewhat larger than its payload.
const payloadSize, largestEntry = 1000, 1200

func sizedPayloads(count int) []string {
	return slices.Repeat([]string{strings.Repeat("x", payloadSize)}, count)
}

func topicStats(env *scenario.Env) {
	start, topic := time.Now(), subscribedTopic(env)
	properties := map[string]string{"host": "till-1"}
	producer := env.Producer(pulsar.ProducerOptions{Topic: env.Topic(), Name: "till", Properties: properties, DisableBatching: true})
	messages.Send(producer, sizedPayloads(10)...)

	stats := check.Must(topics().GetStats(topic))
	check.Equal("msgInCounter", stats.MsgCounterIn, 10)
	checkSize("storageSize", stats.StorageSize, 10)
	checkSize("backlogSize", stats.BacklogSize, 10)
	check.Equal("publishers", len(stats.Publishers), 1)
	publisher := stats.Publishers[0]
	check.Equal("producerName", publisher.ProducerName, "till")
	check.Equal("accessMode", publisher.AccessModel, utils.ProduceModeShared)
	check.Equal("metadata", publisher.Metadata, properties)
	check.That(strings.HasPrefix(publisher.ClientVersion, "Pulsar-Go-"), "clientVersion is %q", publisher.ClientVersion)
	check.Equal("replication", stats.Replication, map[string]utils.ReplicatorStats{})
	checkSince("topicCreationTimeStamp", stats.TopicCreationTimeStamp, start)
	checkSince("lastPublishTimeStamp", stats.LastPublishTimestamp, start)
}

func partitionedStats(env *scenario.Env) {
	name := scenario.Create(env.Topic(), 2)
	topic, backlogs := scenario.Parsed(name), []int{2, 3}
	check.OK(subscriptions().Create(topic, scenario.Subscription, utils.Earliest))
	for index, count := range backlogs {
		messages.Send(env.UnbatchedProducer(scenario.Partition(name, index)), sizedPayloads(count)...)
	}

	options := utils.GetStatsOptions{SubscriptionBacklogSize: true, ExcludePublishers: true}
	stats := check.Must(topics().GetPartitionedStatsWithOption(topic, true, options))
	check.Equal("partitions", stats.Metadata.Partitions, 2)
	for index, count := range backlogs {
		partition := stats.Partitions[scenario.Partition(name, index)]
		check.Equal("a partition's msgBacklog", partition.Subscriptions[scenario.Subscription].MsgBacklog, int64(count))
	}
	total := stats.Subscriptions[scenario.Subscription]
	check.Equal("msgBacklog", total.MsgBacklog, 5)
	check.Equal("msgBacklogNoDelayed", total.MsgBacklogNoDelayed, 5)
	checkSize("backlogSize", total.BacklogSize, 5)
	check.Equal("excluded publishers", len(stats.Publishers), 0)
}

func backlogStats(env *scenario.Env) {
	start := time.Now()
	consumer := env.Subscribe(pulsar.ConsumerOptions{Topic: env.Topic(), Type: pulsar.Shared})
	producer := env.UnbatchedProducer(env.Topic())
	messages.Send(producer, sizedPayloads(1)...)
	afterFirst := messages.NextMillisecond()
	messages.SendAll(producer, 4, func(int) pulsar.ProducerMessage {
		return pulsar.ProducerMessage{Payload: make([]byte, payloadSize), DeliverAfter: time.Hour}
	})
	messages.Send(producer, sizedPayloads(5)...)
	// By now the broker has come across the delayed ones.
	messages.Take(consumer.Receive, 6)

	stats := scenario.SubscriptionStats(env.Topic())
	check.Equal("msgBacklog", stats.MsgBacklog, 10)
	check.Equal("msgDelayed", stats.MsgDelayed, 4)
	check.Equal("unackedMessages", stats.UnAckedMessages, 6)
	check.Equal("msgBacklogNoDelayed", stats.MsgBacklogNoDelayed, 6)
	checkSize("backlogSize", stats.BacklogSize, 10)
	check.Between("earliestMsgPublishTimeInBacklog", stats.EarliestMsgPublishTimeInBacklog, start.UnixMilli(), afterFirst.UnixMilli())
	check.Equal("blockedSubscriptionOnUnackedMsgs", stats.BlockedSubscriptionOnUnackedMsgs, false)
}

func consumerStats(env *scenario.Env) {
	subscribed := time.Now()
	consumer := env.Subscribe(pulsar.ConsumerOptions{Topic: env.Topic(), Type: pulsar.Shared, Name: "worker", AckWithResponse: true})
	idle := scenario.SubscriptionStats(env.Topic())
	check.Equal("lastConsumedTimestamp at first", idle.LastConsumedTimestamp, 0)
	check.Equal("lastAckedTimestamp at first", idle.LastAckedTimestamp, 0)

	sent := messages.NextMillisecond()
	messages.Send(env.UnbatchedProducer(env.Topic()), sizedPayloads(10)...)
	taken := messages.Take(consumer.Receive, 10)
	acked := messages.NextMillisecond()
	messages.Ack(consumer, taken[:7]...)
	scenario.AwaitBacklog(env.Topic(), 3)

	stats := scenario.SubscriptionStats(env.Topic())
	check.Equal("type", stats.SubType, "Shared")
	check.Equal("msgOutCounter", stats.MsgOutCounter, 10)
	checkSize("bytesOutCounter", stats.BytesOutCounter, 10)
	checkSince("lastConsumedFlowTimestamp", stats.LastConsumedFlowTimestamp, subscribed)
	checkSince("lastConsumedTimestamp", stats.LastConsumedTimestamp, sent)
	checkSince("lastAckedTimestamp", stats.LastAckedTimestamp, acked)

	worker := stats.Consumers[0]
	check.Equal("consumerName", worker.ConsumerName, "worker")
	check.Equal("its unackedMessages", worker.UnAckedMessages, 3)
	check.Equal("its msgOutCounter", worker.MsgOutCounter, 10)
	checkSize("its bytesOutCounter", worker.BytesOutCounter, 10)
	checkSince("its lastConsumedFlowTimestamp", worker.LastConsumedFlowTimestamp, subscribed)
	checkSince("its lastConsumedTimestamp", worker.LastConsumedTimestamp, sent)
	checkSince("its lastAckedTimestamp", worker.LastAckedTimestamp, acked)
}

func checkSize(what string, bytes, messageCount int64) {
	check.Between(what, bytes, messageCount*payloadSize, messageCount*largestEntry)
}

// checkSince relies on the nodes' having this machine's clock.
func checkSince(what string, milliseconds int64, start time.Time) {
	check.Between(what, milliseconds, start.UnixMilli(), time.Now().UnixMilli())
}
