"""Chunked messages with the unchanged Pulsar client. Payloads are the files of a directory.

Usage: chunks.py SERVICE_URL TOPIC DIRECTORY produce CODEC
       chunks.py SERVICE_URL TOPIC DIRECTORY consume SUBSCRIPTION TYPE individual|cumulative|late

`produce` sends the files in the order of their names. `consume` prints the name of each that it
receives, and acks it, until it is killed. With `late` it has an ack timeout, and lets more than
that pass before it receives anything.
"""

import os
import sys
import time
from pathlib import Path

import pulsar

# The shortest that the client accepts.
ACK_TIMEOUT_SECONDS = 10


def produce(client, topic, files, codec):
    producer = client.create_producer(
        topic,
        producer_name="stock",
        chunking_enabled=True,
        send_timeout_millis=0,
        compression_type=getattr(pulsar.CompressionType, codec),
    )
    for payload in files:
        producer.send(payload)


def consume(client, topic, files, subscription, kind, acks):
    consumer = client.subscribe(
        topic,
        subscription,
        consumer_type=getattr(pulsar.ConsumerType, kind),
        initial_position=pulsar.InitialPosition.Earliest,
        max_pending_chunked_message=1,
        unacked_messages_timeout_ms=ACK_TIMEOUT_SECONDS * 1000 if acks == "late" else None,
    )
    if acks == "late":
        time.sleep(1.5 * ACK_TIMEOUT_SECONDS)
    while True:
        message = consumer.receive()
        print(files.get(message.data(), "corrupt"), flush=True)
        if acks == "cumulative":
            consumer.acknowledge_cumulative(message)
        else:
            consumer.acknowledge(message)


if __name__ == "__main__":
    url, topic, directory, role, *arguments = sys.argv[1:]
    files = {path.read_bytes(): path.name for path in sorted(Path(directory).iterdir())}
    client = pulsar.Client(url, logger=pulsar.FileLogger(pulsar.LoggerLevel.Error, os.devnull))
    globals()[role](client, topic, files, *arguments)
    client.close()
    # The client's threads can abort the process if they outlive the interpreter.
    os._exit(0)
