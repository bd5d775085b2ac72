package messaging

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/spaolacci/murmur3"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

const keyCount, messagesPerKey = 50, 6

func keySharedKeepsKeysTogether(env *scenario.Env) {
	owners := deliverByKey(env, map[string]*pulsar.KeySharedPolicy{"a": nil, "b": nil})
	check.Equal("consumers with keys", slices.Compact(slices.Sorted(maps.Values(owners))), []string{"a", "b"})
}

func keySharedFollowsStickyRanges(env *scenario.Env) {
	sticky := func(from, to int) *pulsar.KeySharedPolicy {
		return check.Must(pulsar.NewKeySharedPolicySticky([]int{from, to}))
	}
	owners := deliverByKey(env, map[string]*pulsar.KeySharedPolicy{"low": sticky(0, 19999), "high": sticky(20000, 65535)})
	for key, owner := range owners {
		slot := murmur3.Sum32([]byte(key)) % 65536
		check.That((owner == "low") == (slot < 20000), "%s, in slot %d, went to %s", key, slot, owner)
	}

	overlapping := pulsar.ConsumerOptions{Topic: env.Topic(), Type: pulsar.KeyShared, KeySharedPolicy: sticky(100, 200)}
	check.Refused("an overlapping range", check.ErrorOf(env.TrySubscribe(overlapping)), "ConsumerAssignError")
}

// deliverByKey checks that each key goes to one of the named consumers, in order, and says to which.
func deliverByKey(env *scenario.Env, consumers map[string]*pulsar.KeySharedPolicy) (owners map[string]string) {
	deliveries := make(chan pulsar.ConsumerMessage, keyCount*messagesPerKey)
	for name, policy := range consumers {
		env.Subscribe(pulsar.ConsumerOptions{
			Topic: env.Topic(), Type: pulsar.KeyShared, Name: name, KeySharedPolicy: policy, MessageChannel: deliveries,
		})
	}
	sendKeyed(env.Producer(pulsar.ProducerOptions{Topic: env.Topic(), BatcherBuilderType: pulsar.KeyBasedBatchBuilder}))

	var taken []pulsar.Message
	names := map[pulsar.Message]string{}
	for range keyCount * messagesPerKey {
		delivery := check.Await("a message", deliveries)
		taken, names[delivery.Message] = append(taken, delivery.Message), delivery.Name()
		messages.Ack(delivery.Consumer, delivery.Message)
	}
	return checkKeysStayTogether(taken, func(message pulsar.Message) string { return names[message] })
}

func sendKeyed(producer pulsar.Producer) {
	messages.SendAll(producer, keyCount*messagesPerKey, func(n int) pulsar.ProducerMessage {
		return pulsar.ProducerMessage{Key: fmt.Sprint("key-", n%keyCount), Payload: []byte(strconv.Itoa(n / keyCount))}
	})
}

// checkKeysStayTogether wants all that sendKeyed sent, with each key in order and in one place.
func checkKeysStayTogether(taken []pulsar.Message, placeOf func(pulsar.Message) string) (places map[string]string) {
	places, byKey := map[string]string{}, map[string][]pulsar.Message{}
	for _, message := range taken {
		byKey[message.Key()] = append(byKey[message.Key()], message)
	}
	for key, ofKey := range byKey {
		check.Equal("payloads of "+key, messages.Payloads(ofKey), messages.Numbers(0, messagesPerKey))
		places[key] = placeOf(ofKey[0])
		for _, message := range ofKey {
			check.Equal("place of "+key, placeOf(message), places[key])
		}
	}
	return places
}
