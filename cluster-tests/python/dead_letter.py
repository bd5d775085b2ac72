"""Nacks a message of `orders` until Pulsar's client moves it to its default dead-letter topic.

Usage: dead_letter.py SERVICE_URL DEAD_LETTER_TOPIC
"""

import os
import sys

import pulsar

url, dead_letter_topic = sys.argv[1:]
client = pulsar.Client(url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))
client.subscribe(
    "orders",
    "s",
    consumer_type=pulsar.ConsumerType.Shared,
    initial_position=pulsar.InitialPosition.Earliest,
    negative_ack_redelivery_delay_ms=100,
    dead_letter_policy=pulsar.ConsumerDeadLetterPolicy(max_redeliver_count=1),
    message_listener=lambda consumer, message: consumer.negative_acknowledge(message),
)
dead = client.subscribe(dead_letter_topic, "py", initial_position=pulsar.InitialPosition.Earliest)
assert dead.receive(50_000).data() == b"7"
# The client's threads can abort the process if they outlive the interpreter.
os._exit(0)
