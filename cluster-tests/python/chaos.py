"""One producer, consumer or reader of the unchanged Pulsar client, driven by the chaos runner.

Usage: chaos.py SERVICE_URL TOPIC produce Plain|Batched|Chunked
       chaos.py SERVICE_URL TOPIC consume SUBSCRIPTION TYPE
       chaos.py SERVICE_URL TOPIC read

It prints a line of JSON for its start, and then for each receipt or message. A producer is given
lines of `TOKEN KEY PAYLOAD`, and a consumer lines of `ack TOKEN` or `nack TOKEN`. It closes when
its input ends. For a cluster with TLS and tokens, set CA_FILE and APP_TOKEN.
"""

import functools
import itertools
import json
import os
import sys
import threading
from collections.abc import Callable

import pulsar

OUTPUT = threading.Lock()


def report(**fields: object) -> None:
    with OUTPUT:
        print(json.dumps(fields), flush=True)


def describe(id: pulsar.MessageId) -> list[int] | None:
    """The receipt of a resend that was dropped as a duplicate has no id."""
    if id.ledger_id() < 0 or id.entry_id() < 0:
        return None
    return [max(id.partition(), 0), id.ledger_id(), id.entry_id(), max(id.batch_index(), 0)]


def produce(client: pulsar.Client, topic: str, style: str) -> None:
    def on_outcome(token: int, result: pulsar.Result, id: pulsar.MessageId) -> None:
        if result == pulsar.Result.Ok:
            report(token=token, id=describe(id))
        else:
            report(token=token, error=str(result))

    producer = client.create_producer(
        topic,
        send_timeout_millis=0,
        batching_enabled=style == "Batched",
        chunking_enabled=style == "Chunked",
    )
    report()
    for line in sys.stdin:
        token, key, payload = line.removesuffix("\n").split(" ", 2)
        callback = functools.partial(on_outcome, int(token))
        producer.send_async(payload.encode(), callback, partition_key=key)


def pass_on(receive: Callable[[], pulsar.Message]) -> dict[int, pulsar.Message]:
    """Reports messages from a thread of its own. The result has them by token."""
    messages: dict[int, pulsar.Message] = {}

    def run() -> None:
        for token in itertools.count():
            try:
                message = messages[token] = receive()
            except pulsar.PulsarException as error:
                return report(error=str(error))
            payload = message.data().decode("latin-1")
            report(token=token, id=describe(message.message_id()), payload=payload)

    report()
    threading.Thread(target=run, daemon=True).start()
    return messages


def consume(client: pulsar.Client, topic: str, subscription: str, kind: str) -> None:
    consumer = client.subscribe(
        topic,
        subscription,
        consumer_type=getattr(pulsar.ConsumerType, kind),
        receiver_queue_size=50,
        negative_ack_redelivery_delay_ms=200,
        # Without it, this client never acks a batch of which another consumer has acked a part.
        batch_index_ack_enabled=True,
    )
    messages = pass_on(consumer.receive)
    actions = {"ack": consumer.acknowledge, "nack": consumer.negative_acknowledge}
    for action, token in map(str.split, sys.stdin):
        actions[action](messages.pop(int(token)))


def read(client: pulsar.Client, topic: str) -> None:
    pass_on(client.create_reader(topic, pulsar.MessageId.earliest).read_next)
    sys.stdin.read()


if __name__ == "__main__":
    url, topic, role, *arguments = sys.argv[1:]
    logger = pulsar.FileLogger(pulsar.LoggerLevel.Info, "/dev/stderr")
    app_token = os.environ.get("APP_TOKEN")
    client = pulsar.Client(
        url,
        authentication=pulsar.AuthenticationToken(app_token) if app_token else None,
        tls_trust_certs_file_path=os.environ.get("CA_FILE"),
        logger=logger,
        connection_timeout_ms=2000,
    )
    try:
        {"produce": produce, "consume": consume, "read": read}[role](client, topic, *arguments)
        client.close()
    except pulsar.PulsarException as error:
        report(error=str(error))
    # The client's threads can abort the process if they outlive the interpreter.
    os._exit(0)
