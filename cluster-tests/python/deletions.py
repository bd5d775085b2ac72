"""A stock reader that has begun gets a later deletion. Usage: deletions.py HOST."""

import json
import os
import sys
import time
import urllib.request

import pulsar

PATIENCE_MS = 60_000
KEYS = 20


def admin(host, method, topic, action):
    url = f"http://{host}:8080/admin/v2/persistent/public/default/{topic}/{action}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, method=method)) as response:
        return json.loads(response.read() or "null")


def open_reader(client, topic):
    return client.create_reader(
        topic, pulsar.MessageId.earliest, is_read_compacted=True, receiver_queue_size=2
    )


def deletions(reader):
    deleted = []
    while reader.has_message_available():
        message = reader.read_next(PATIENCE_MS)
        if not message.data():
            deleted.append(message.partition_key())
    return deleted


def check(client, host, topic, unloads):
    producer = client.create_producer(topic, batching_enabled=False)
    for key in range(KEYS):
        producer.send(b"value", partition_key=str(key))
    begun = open_reader(client, topic)
    assert begun.read_next(PATIENCE_MS).partition_key() == "0"
    producer.send(b"", partition_key="0")
    admin(host, "PUT", topic, "compaction")
    while admin(host, "GET", topic, "compaction")["status"] == "RUNNING":
        time.sleep(0.02)
    if unloads:
        admin(host, "PUT", topic, "unload")
        # Asking what is available fails while the reader is detached, but reading waits.
        while (message := begun.read_next(PATIENCE_MS)).data():
            pass
        assert message.partition_key() == "0"
    else:
        assert deletions(begun) == ["0"]
    assert deletions(open_reader(client, topic)) == []


if __name__ == "__main__":
    host = sys.argv[1]
    client = pulsar.Client(
        f"pulsar://{host}:6650", logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)
    )
    check(client, host, "kept", unloads=False)
    check(client, host, "unloaded", unloads=True)
    client.close()
    # The client's threads can abort the process if they outlive the interpreter.
    os._exit(0)
