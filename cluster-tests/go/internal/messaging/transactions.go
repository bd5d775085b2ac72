package messaging

import (
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

// transacting gives a client with transactions, and its consumer of a topic with these payloads.
func transacting(env *scenario.Env, payloads ...string) (pulsar.Client, pulsar.Consumer) {
	client := env.NewClient(pulsar.ClientOptions{EnableTransaction: true})
	consumer := check.Must(client.Subscribe(pulsar.ConsumerOptions{
		Topic: env.Topic(), SubscriptionName: scenario.Subscription, Type: pulsar.Shared,
	}))
	messages.Send(env.UnbatchedProducer(env.Topic()), payloads...)
	return client, consumer
}

func transactionTakesEffectWhole(env *scenario.Env) {
	client, input := transacting(env, "order")
	topic := env.Topic() + "-out"
	output := env.Subscribe(pulsar.ConsumerOptions{Topic: topic})
	producer := check.Must(client.CreateProducer(pulsar.ProducerOptions{Topic: topic}))
	carryOut := func(result string) pulsar.Transaction {
		transaction := check.Must(client.NewTransaction(time.Hour))
		check.OK(input.AckWithTxn(messages.Expect(input.Receive, "order")[0], transaction))
		messages.SendOne(producer, pulsar.ProducerMessage{Payload: []byte(result), Transaction: transaction})
		return transaction
	}
	ctx, cancel := check.Deadline()
	defer cancel()
	check.OK(carryOut("aborted").Abort(ctx))
	check.OK(carryOut("committed").Commit(ctx))
	// That producer's later batches would still carry the transaction's id.
	messages.Send(env.UnbatchedProducer(topic), messages.Marker)
	messages.Expect(output.Receive, "committed", messages.Marker)
	scenario.AwaitBacklog(env.Topic(), 0)
}

// The client would commit after a failed ack, so the node must have aborted by then.
func secondAckInATransactionConflicts(env *scenario.Env) {
	client, consumer := transacting(env, "order")
	message := messages.Next(consumer.Receive)
	first, second := check.Must(client.NewTransaction(time.Hour)), check.Must(client.NewTransaction(time.Hour))
	check.OK(consumer.AckWithTxn(message, first))
	check.Refused("the second ack", consumer.AckWithTxn(message, second), "TransactionConflict")
	ctx, cancel := check.Deadline()
	defer cancel()
	check.That(second.Commit(ctx) != nil, "the second was committed")
	check.OK(first.Commit(ctx))
	scenario.AwaitBacklog(env.Topic(), 0)
}
