package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/apache/pulsar-client-go/pulsar"
)

const noTimeout = -1

func produce(client pulsar.Client, topic, style string) error {
	producer, err := client.CreateProducer(pulsar.ProducerOptions{
		Topic:           topic,
		SendTimeout:     noTimeout,
		DisableBatching: style != "Batched",
		EnableChunking:  style == "Chunked",
	})
	if err != nil {
		return err
	}
	report(line{})
	return forEachOrder(func(order string) error {
		fields := strings.SplitN(order, " ", 3)
		token, err := strconv.Atoi(fields[0])
		if err != nil || len(fields) != 3 {
			return fmt.Errorf("expected TOKEN KEY PAYLOAD, not %.40q", order)
		}
		message := &pulsar.ProducerMessage{Key: fields[1], Payload: []byte(fields[2])}
		producer.SendAsync(context.Background(), message, func(id pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
			if err != nil {
				report(line{Token: token, Error: err.Error()})
			} else {
				report(line{Token: token, ID: describe(id)})
			}
		})
		return nil
	})
}
