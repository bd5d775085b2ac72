"""Scenarios for the unchanged Pulsar client.

Usage: stock.py SERVICE_URL SCENARIO [ARGUMENT]. To have the owner of topic `t` killed and
restarted, a scenario prints "kill" and waits for a line; "pause" stops it first.
"""

import os
import sys
import time

import pulsar
from pulsar.schema import AvroSchema, Integer, Record, String

EARLIEST = pulsar.InitialPosition.Earliest
PATIENCE_MS = 50_000
CODECS = ["NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"]


def kill_owner():
    print("kill", flush=True)
    input()


def failover(client, kind):
    """Deduplication is on. The owner dies during the sends, and again during the receives."""
    options = {"consumer_type": getattr(pulsar.ConsumerType, kind), "receiver_queue_size": 50}
    seen, results = [], []

    def listen(consumer, message):
        seen.append(int(message.data()))
        consumer.acknowledge(message)

    consumers = [
        client.subscribe("t", "s", message_listener=listen, **options)
        for _ in range(1 if kind == "Exclusive" else 2)
    ]
    producer = client.create_producer("t", send_timeout_millis=0, block_if_queue_full=True)
    for number in range(3000):
        if number == 1000:
            kill_owner()
        if number == 2000:
            for consumer in consumers:
                consumer.pause_message_listener()
        key = str(number % 20)
        producer.send_async(b"%d" % number, lambda it, _: results.append(it), partition_key=key)
    producer.flush()
    kill_owner()
    for consumer in consumers:
        consumer.resume_message_listener()

    deadline = time.monotonic() + PATIENCE_MS / 1000
    while len(set(seen)) < 3000 or len(results) < 3000:
        assert time.monotonic() < deadline, f"{len(set(seen))} arrived"
        time.sleep(0.02)
    assert set(results) == {pulsar.Result.Ok}
    first_sightings = list(dict.fromkeys(seen))
    if kind == "Exclusive":
        assert first_sightings == list(range(3000))
    if kind == "KeyShared":
        for key in range(20):
            assert [n for n in first_sightings if n % 20 == key] == list(range(key, 3000, 20))


def early_reconnect(client):
    """Deduplication is on. The producer reconnects with sends pending, and no receipt yet."""
    producer = client.create_producer("t", send_timeout_millis=0)
    print("pause", flush=True)
    input()
    for number in range(10):
        producer.send_async(b"%d" % number, None)
    kill_owner()
    producer.flush()
    for number in range(10, 20):
        producer.send(b"%d" % number)


def interop(client):
    """Reads what the SDK sent, then sends the same, batched, under every codec."""
    consumer = client.subscribe("from-sdk", "s", initial_position=EARLIEST)
    for number in range(500):
        message = consumer.receive(PATIENCE_MS)
        assert message.data() == b"%d" % number + b" " * 50
        assert (message.partition_key(), message.properties()) == ("k", {"n": str(number)})
    for index, codec in enumerate(CODECS):
        compression = getattr(pulsar.CompressionType, codec)
        producer = client.create_producer(
            "from-stock", compression_type=compression, batching_enabled=True
        )
        for number in range(index * 100, index * 100 + 100):
            payload, properties = b"%d" % number + b" " * 50, {"n": str(number)}
            producer.send_async(payload, None, partition_key="k", properties=properties)
        producer.flush()


def compacted(client):
    """The SDK's batches, of which compaction kept only part."""
    reader = client.create_reader("t", pulsar.MessageId.earliest, is_read_compacted=True)
    values = []
    while reader.has_message_available():
        values.append(reader.read_next(PATIENCE_MS).data())
    assert values == [b"a3", b"c1"], values


def schemas(client):
    class Old(Record):
        a = Integer()

    class New(Record):
        a = Integer()
        b = String(required_default=True)

    class Wrong(Record):
        a = String()

    consumer = client.subscribe("t", "s", schema=AvroSchema(Old))
    client.create_producer("t", schema=AvroSchema(Old)).send(Old(a=1))
    client.create_producer("t", schema=AvroSchema(New)).send(New(a=2, b="two"))
    kill_owner()
    assert [consumer.receive(PATIENCE_MS).value().a for _ in range(2)] == [1, 2]
    try:
        client.create_producer("t", schema=AvroSchema(Wrong))
    except pulsar.IncompatibleSchema:
        return
    raise AssertionError("an incompatible schema was accepted")


def refused(client):
    producer = client.create_producer("t", send_timeout_millis=0)
    try:
        producer.send(b"9", properties={"large": "x" * 20_000})
    except pulsar.ChecksumError:
        producer.send(b"0")


def fenced(client):
    shared = client.create_producer("t")
    client.create_producer("t", access_mode=pulsar.ProducerAccessMode.ExclusiveWithFencing).close()
    try:
        shared.send(b"0")
    except pulsar.PulsarException as error:
        assert "Fenced" in str(error), error
        # The client fails the send before it forgets the producer, so its `close` could fail.
        os._exit(0)
    raise AssertionError("a send was accepted")


def round_trip(client):
    for topic in map(str, range(9)):
        consumer = client.subscribe(topic, "stock")
        client.create_producer(topic).send(topic.encode())
        assert consumer.receive(PATIENCE_MS).data() == topic.encode()


def keyed_backlog(client):
    """Message 0 of each of 1,000 keys, on whatever partition this client's own hash gives."""
    producer = client.create_producer("t", block_if_queue_full=True)
    for key in range(1000):
        producer.send_async(b"0", lambda *_: None, partition_key=str(key))
    producer.flush()


def migrated(client):
    """The migration is forced while this waits. Names of both kinds are then refused."""
    producer = client.create_producer("t", producer_name="old-producer")
    client.subscribe("t", "s", consumer_name="old-consumer")
    producer.send(b"0")
    print("migrate", flush=True)
    input()
    try:
        producer.send(b"1")
        raise AssertionError("a send was accepted")
    except pulsar.TopicTerminated:
        pass
    refused_as_migrated(client)


def refused_as_migrated(client):
    for topic in ["t", "t-partition-0"]:
        for attach in [client.create_producer, lambda topic: client.subscribe(topic, "new")]:
            try:
                attach(topic)
                raise AssertionError(f"{topic} was accepted")
            except pulsar.PulsarException as error:
                assert "NotAllowed" in str(error) or "TopicTerminated" in str(error), error


if __name__ == "__main__":
    url, scenario, *arguments = sys.argv[1:]
    client = pulsar.Client(url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))
    globals()[scenario](client, *arguments)
    client.close()
    # The client's threads can abort the process if they outlive the interpreter.
    os._exit(0)
