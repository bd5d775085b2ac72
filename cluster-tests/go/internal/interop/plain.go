package interop

import (
	"fmt"
	"strconv"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

const plainCount = 100

func plain(n int) pulsar.ProducerMessage {
	return pulsar.ProducerMessage{
		Payload:    fmt.Append(nil, "message ", n),
		Key:        fmt.Sprint("key-", n%5),
		Properties: map[string]string{"n": strconv.Itoa(n)},
		EventTime:  time.UnixMilli(int64(1000 + n)),
	}
}

func sendPlain(env *scenario.Env, topic string) {
	options := messages.OneBatchPerSend(topic)
	options.CompressionType, options.BatchingMaxMessages = pulsar.LZ4, 30
	messages.SendAll(env.Producer(options), plainCount, plain)
}

func receivePlain(env *scenario.Env, topic string) {
	for n, got := range readAll(env, pulsar.ReaderOptions{Topic: topic}, plainCount) {
		check.Equal(fmt.Sprint("message ", n), pulsar.ProducerMessage{
			Payload: got.Payload(), Key: got.Key(), Properties: got.Properties(), EventTime: got.EventTime(),
		}, plain(n))
	}
}
