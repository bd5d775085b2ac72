package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

// Beyond the client's own timeout for an operation.
const longestSubscribe = 40 * time.Second

var subscriptionTypes = map[string]pulsar.SubscriptionType{
	"Exclusive": pulsar.Exclusive,
	"Failover":  pulsar.Failover,
	"Shared":    pulsar.Shared,
	"KeyShared": pulsar.KeyShared,
}

func consume(client pulsar.Client, topic, subscription, typeName string) error {
	kind, known := subscriptionTypes[typeName]
	if !known {
		return fmt.Errorf("unknown subscription type %q", typeName)
	}
	// This client can deadlock here, if one partition reconnects while another fails to attach.
	watchdog := time.AfterFunc(longestSubscribe, func() {
		report(line{Error: "Subscribe has not returned"})
		os.Exit(0)
	})
	consumer, err := client.Subscribe(pulsar.ConsumerOptions{
		Topic:               topic,
		SubscriptionName:    subscription,
		Type:                kind,
		ReceiverQueueSize:   50,
		NackRedeliveryDelay: 200 * time.Millisecond,
		// Without it, this client never acks a batch of which another consumer has acked a part.
		EnableBatchIndexAcknowledgment: true,
	})
	watchdog.Stop()
	if err != nil {
		return err
	}
	var unsettled sync.Map
	defer passOn(consumer.Receive, func(token int, id pulsar.MessageID) { unsettled.Store(token, id) })()

	return forEachOrder(func(order string) error {
		var action string
		var token int
		if _, err := fmt.Sscan(order, &action, &token); err != nil {
			return fmt.Errorf("in the order %q: %w", order, err)
		}
		id, known := unsettled.LoadAndDelete(token)
		switch {
		case known && action == "ack":
			// The runner takes no ack of this client as confirmed, so one that fails is only logged.
			if err := consumer.AckID(id.(pulsar.MessageID)); err != nil {
				fmt.Fprintln(os.Stderr, order, "failed:", err)
			}
		case known && action == "nack":
			consumer.NackID(id.(pulsar.MessageID))
		default:
			return fmt.Errorf("cannot obey %q", order)
		}
		return nil
	})
}

func read(client pulsar.Client, topic string) error {
	reader, err := client.CreateReader(pulsar.ReaderOptions{Topic: topic, StartMessageID: pulsar.EarliestMessageID()})
	if err != nil {
		return err
	}
	defer passOn(reader.Next, func(int, pulsar.MessageID) {})()
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// passOn reports the start, and then messages in the background until it is stopped.
func passOn(receive func(context.Context) (pulsar.Message, error), keep func(int, pulsar.MessageID)) (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	report(line{})
	go func() {
		for token := 0; ; token++ {
			message, err := receive(ctx)
			if ctx.Err() != nil {
				return
			}
			if err != nil {
				report(line{Error: err.Error()})
				return
			}
			keep(token, message.ID())
			report(line{Token: token, ID: describe(message.ID()), Payload: latin1(message.Payload())})
		}
	}()
	return stop
}
