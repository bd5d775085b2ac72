// Sends a message and receives it with Pulsar's own Go client.
//
//	cd examples/go && go run . [pulsar://HOST:6650]
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
)

func main() {
	url := "pulsar://127.0.0.1:6650"
	if len(os.Args) > 1 {
		url = os.Args[1]
	}
	if err := greet(context.Background(), url); err != nil {
		log.Fatal(err)
	}
}

func greet(ctx context.Context, url string) error {
	client, err := pulsar.NewClient(pulsar.ClientOptions{URL: url, Logger: pulsarlog.DefaultNopLogger()})
	if err != nil {
		return err
	}
	defer client.Close()

	producer, err := client.CreateProducer(pulsar.ProducerOptions{Topic: "go-greetings"})
	if err != nil {
		return err
	}
	if _, err := producer.Send(ctx, &pulsar.ProducerMessage{Payload: []byte("hello from Go")}); err != nil {
		return err
	}

	consumer, err := client.Subscribe(pulsar.ConsumerOptions{
		Topic:                       "go-greetings",
		SubscriptionName:            "me",
		SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
	})
	if err != nil {
		return err
	}
	message, err := consumer.Receive(ctx)
	if err != nil {
		return err
	}
	fmt.Println(string(message.Payload()))
	return consumer.Ack(message)
}
