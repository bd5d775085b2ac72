// Package messaging has the scenarios of producers, consumers and readers on a healthy cluster.
package messaging

import (
	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/scenario"
)

// Group is run as `messaging`.
var Group = scenario.Group{Scenarios: map[string]func(*scenario.Env){
	"exclusive":               exclusiveRefusesASecond,
	"failover":                failoverTakesOver,
	"shared":                  sharedSpreadsAndHandsBack,
	"key-shared-auto-split":   keySharedKeepsKeysTogether,
	"key-shared-sticky":       keySharedFollowsStickyRanges,
	"subscription-properties": subscriptionKeepsProperties,
	"unsubscribe":             unsubscribeForgetsAcks,

	"partitioned":    partitionsKeepKeysInOrder,
	"pattern":        patternFindsOldAndNewTopics,
	"pattern-early":  patternWaitsForItsNamespace,
	"non-persistent": nonPersistentReachesOnlyThoseAttached,

	"batch-index-acks": batchIndexAcksOutliveTheConsumer,
	"cumulative-acks":  cumulativeAckCoversEarlierMessages,
	"nacks":            nackRedelivers,
	"delay":            delayedMessageIsOvertaken,

	"dead-letters":        nackedMessageBecomesDeadLetter,
	"retries":             retriedMessageBecomesDeadLetter(0),
	"retries-partitioned": retriedMessageBecomesDeadLetter(3),

	"metadata":           metadataArrives,
	"compression-lz4":    compressedMessagesArrive(pulsar.LZ4),
	"compression-snappy": compressedMessagesArrive(pulsar.SNAPPY),
	"compression-zlib":   compressedMessagesArrive(pulsar.ZLib),
	"compression-zstd":   compressedMessagesArrive(pulsar.ZSTD),
	"chunking":           chunkedMessageIsOneUnit,

	"deduplication":      repeatedSequenceIDsAreDropped,
	"overtaken-batch":    overtakenBatchIsNoDuplicate,
	"exclusive-producer": exclusiveProducerRefusesOthers,
	"waiting-producer":   waitingProducerTakesOver,
	"refused-send":       refusedSendLeavesProducerUsable,
	"terminated-topic":   sendToTerminatedTopicFails,

	"reader-start":          readerStartsAtOrAfterAnID(false),
	"reader-start-in-batch": readerStartsAtOrAfterAnID(true),
	"reader-latest":         readerStartsAtTheEnd,
	"reader-permits":        startEntryEarnsNoExtraPermit,
	"seek-by-id":            seekByID,
	"seek-by-time":          seekByTime,

	"transactions":          transactionTakesEffectWhole,
	"transaction-conflicts": secondAckInATransactionConflicts,

	"compaction": compactionKeepsLatestValues,
	"table-view": tableViewFollowsUpdates,

	"reconnect-shared-producer":    sharedProducerIsNotFencedAtReconnect,
	"reconnect-stale-sends":        staleSendsDoNotPassTheResends,
	"reconnect-exclusive-consumer": exclusiveConsumerReplacesItsDeadConnection,
}}
