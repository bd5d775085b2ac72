"""Sends half of the keyed messages of topic `t`, and checks that two consumers get all in order.

Usage: keyed_flow.py SERVICE_URL ROUNDS MESSAGES. Before each round it prints "ready" and waits for
a line, and half way through it prints "sending". `KeyedFlow.java` sends the other half.
"""

import os
import sys
import threading
import time

import pulsar

KEYS = 50
PATIENCE_SECONDS = 120


class Sightings:
    """How many messages each key has had. A redelivery may repeat one, but none may be skipped."""

    def __init__(self):
        self.lock, self.counts, self.faults = threading.Lock(), {}, []

    def take(self, consumer, message):
        key, number = message.partition_key(), int(message.data())
        with self.lock:
            count = self.counts.get(key, 0)
            if number > count:
                self.faults.append(f"{key}: {number} came before {count}")
            self.counts[key] = max(count, number + 1)
        consumer.acknowledge(message)

    def total(self):
        with self.lock:
            assert not self.faults, self.faults[:5]
            return sum(self.counts.values())


def main(url, rounds, messages):
    client = pulsar.Client(url, logger=pulsar.FileLogger(pulsar.LoggerLevel.Error, "/dev/stderr"))
    seen, results = Sightings(), []
    options = {"consumer_type": pulsar.ConsumerType.KeyShared, "message_listener": seen.take}
    consumers = [client.subscribe("t", "python", **options) for _ in range(2)]
    producer = client.create_producer(
        "t",
        send_timeout_millis=0,
        block_if_queue_full=True,
        batching_enabled=True,
        batching_type=pulsar.BatchingType.KeyBased,
    )
    each = messages // 2 // rounds
    for index in range(each * rounds):
        if index % each == 0:
            print("ready", flush=True)
            input()
        elif index % each == each // 2:
            print("sending", flush=True)
        payload, key = str(index // KEYS).encode(), f"python-{index % KEYS}"
        producer.send_async(payload, lambda result, _: results.append(result), partition_key=key)

    deadline = time.monotonic() + PATIENCE_SECONDS
    while seen.total() < messages or len(results) < each * rounds:
        assert time.monotonic() < deadline, f"{seen.total()} came, and {len(results)} receipts"
        time.sleep(0.05)
    assert set(results) == {pulsar.Result.Ok}, set(results)
    for consumer in consumers:
        consumer.close()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    # The client's threads can abort the process if they outlive the interpreter.
    os._exit(0)
