"""Sends a message and receives it with Pulsar's own client.

pip install pulsar-client; python examples/hello_pulsar.py [pulsar://HOST:6650]
"""

import sys

import pulsar


def main(url: str = "pulsar://127.0.0.1:6650") -> None:
    client = pulsar.Client(url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))
    client.create_producer("greetings").send(b"hello from Pulsar")

    consumer = client.subscribe("greetings", "me", initial_position=pulsar.InitialPosition.Earliest)
    message = consumer.receive()
    print(message.data().decode())
    consumer.acknowledge(message)
    client.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
