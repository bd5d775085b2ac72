"""Prints how many messages of 1 KiB a second Pulsar's client gets receipted.

Usage: rate.py URL SECONDS
"""

import logging
import os
import sys
import time

import pulsar

SIZE = 1024
POOL = os.urandom(32 << 20)

client = pulsar.Client(sys.argv[1], logger=logging.getLogger())
producer = client.create_producer(
    "python",
    batching_enabled=True,
    batching_max_publish_delay_ms=1,
    block_if_queue_full=True,
    max_pending_messages=16_000,
)
results = []


def on_result(result, _):
    results.append(result)


sent = 0
started = time.monotonic()
while time.monotonic() - started < float(sys.argv[2]):
    start = sent * SIZE % len(POOL)
    producer.send_async(POOL[start : start + SIZE], on_result)
    sent += 1
producer.flush()
elapsed = time.monotonic() - started
client.close()
assert results == [pulsar.Result.Ok] * sent
print(sent / elapsed)
