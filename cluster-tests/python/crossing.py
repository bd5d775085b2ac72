"""The messages that cross between languages. Usage: crossing.py send|receive PREFIX"""

import os
import sys

import pulsar
from pulsar.schema import AvroSchema

PATIENCE_MS = 50_000
ORDER = {
    "type": "record",
    "name": "Order",
    "namespace": "shop",
    "fields": [
        {"name": "id", "type": "long"},
        {"name": "item", "type": ["null", "string"], "default": None},
        {"name": "price", "type": "int"},
    ],
}
SCHEMA = AvroSchema(None, schema_definition=ORDER)
ORDERS = [{"id": n, "item": f"naïve {n}", "price": 100 + n} for n in range(10)]
LARGE = [bytes((i * 31 + n) % 251 for i in range(2_500_000)) for n in range(3)]
PLAIN = [(b"message %d" % n, f"key-{n % 5}", {"n": str(n)}, 1000 + n) for n in range(100)]


def send(client, prefix):
    plain = client.create_producer(
        f"{prefix}-plain", batching_enabled=True, compression_type=pulsar.CompressionType.LZ4
    )
    for payload, key, properties, time in PLAIN:
        plain.send_async(payload, None, properties, partition_key=key, event_timestamp=time)
    plain.flush()
    chunked = client.create_producer(f"{prefix}-chunked", chunking_enabled=True)
    for payload in LARGE:
        chunked.send(payload)
    avro = client.create_producer(f"{prefix}-avro", schema=SCHEMA)
    for order in ORDERS:
        avro.send(order)


def receive(client, prefix):
    def read(name, count, **options):
        reader = client.create_reader(f"{prefix}-{name}", pulsar.MessageId.earliest, **options)
        return [reader.read_next(PATIENCE_MS) for _ in range(count)]

    assert [
        (it.data(), it.partition_key(), it.properties(), it.event_timestamp())
        for it in read("plain", len(PLAIN))
    ] == PLAIN
    if "chunked" in os.environ.get("ONLY", "chunked"):
        assert [it.data() for it in read("chunked", len(LARGE))] == LARGE
    assert [it.value() for it in read("avro", len(ORDERS), schema=SCHEMA)] == ORDERS


if __name__ == "__main__":
    # The client would log to standard output, which is for requests to the harness.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    connected = pulsar.Client(os.environ["SERVICE_URL"])
    {"send": send, "receive": receive}[sys.argv[1]](connected, sys.argv[2])
    connected.close()
