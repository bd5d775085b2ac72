"""A stock Pulsar client or plain gRPC stubs, run on the host or in a container.

Usage: client.py send|read pulsar|grpc HOST:PORT[,...] TOPIC NAME

`send` publishes NAME/0, NAME/1 and so on until its input closes. `read` publishes NAME, and reads
the topic from its start to there. Both print `LEDGER ENTRY PAYLOAD` for each message receipted or
read. A send that fails is not repeated; the next goes through a new connection to the next node.
"""

import itertools
import os
import queue
import select
import signal
import sys
from collections.abc import Iterator
from contextlib import closing

import grpc
import pulsar
from messaging import common, pb, services

SEND_SECONDS = 3
READ_SECONDS = 60
LIFE_SECONDS = 600
PAUSE_BETWEEN_SENDS = 0.1

# A message's ledger and entry.
Id = tuple[int, int]


class Stock:
    def __init__(self, addresses: list[str], topic: str) -> None:
        self.topic = topic
        self.producer: pulsar.Producer | None = None
        self.client = pulsar.Client(
            f"pulsar://{','.join(addresses)}",
            operation_timeout_seconds=SEND_SECONDS,
            connection_timeout_ms=1000,
            logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error),
        )

    def send(self, payload: str) -> Id:
        if self.producer is None:
            self.producer = self.client.create_producer(
                self.topic, send_timeout_millis=SEND_SECONDS * 1000
            )
        receipt = self.producer.send(payload.encode())
        return receipt.ledger_id(), receipt.entry_id()

    def read(self, name: str) -> Iterator[tuple[Id, str]]:
        reader = self.client.create_reader(self.topic, pulsar.MessageId.earliest, reader_name=name)
        while True:
            message = reader.read_next(READ_SECONDS * 1000)
            place = message.message_id()
            yield (place.ledger_id(), place.entry_id()), message.data().decode()

    def close(self) -> None:
        # `close` would wait for a node that may be gone.
        self.client.shutdown()


class Stubs:
    def __init__(self, addresses: list[str], topic: str) -> None:
        self.topic = topic
        self.channel = grpc.insecure_channel(addresses[0], [("grpc.enable_http_proxy", 0)])
        self.stub = services.MessagingStub(self.channel)

    def send(self, payload: str) -> Id:
        messages = [pb.Message(payload=payload.encode())]
        request = pb.PublishRequest(topic=self.topic, messages=messages)
        [receipt] = self.stub.Publish(request, timeout=SEND_SECONDS).receipts
        return receipt.id.ledger, receipt.id.entry

    def read(self, name: str) -> Iterator[tuple[Id, str]]:
        start = common.Place(earliest=common.Empty())
        options = common.SubscriptionOptions(name=name, start=start, temporary=True)
        opening = pb.SubscribeRequest.Open(topic=self.topic, subscription=options, permits=1 << 20)
        requests: queue.Queue[object] = queue.Queue()
        requests.put(pb.SubscribeRequest(open=opening))
        try:
            for response in self.stub.Subscribe(iter(requests.get, None), timeout=READ_SECONDS):
                if response.HasField("delivery"):
                    place = response.delivery.id
                    yield (place.ledger, place.entry), response.delivery.message.payload.decode()
        finally:
            requests.put(None)

    def close(self) -> None:
        self.channel.close()


def connections(protocol: str, addresses: list[str], topic: str) -> Iterator[Stock | Stubs]:
    kind = {"pulsar": Stock, "grpc": Stubs}[protocol]
    for first in itertools.cycle(range(len(addresses))):
        with closing(kind(addresses[first:] + addresses[:first], topic)) as connection:
            yield connection


def report(place: Id, payload: str) -> None:
    print(*place, payload, file=RESULTS, flush=True)


def send(nodes: Iterator[Stock | Stubs], name: str) -> None:
    node = next(nodes)
    for number in itertools.count():
        if select.select([sys.stdin], [], [], PAUSE_BETWEEN_SENDS)[0]:
            return
        payload = f"{name}/{number}"
        try:
            report(node.send(payload), payload)
        except (pulsar.PulsarException, grpc.RpcError) as error:
            print(f"{payload} failed: {error!r}", file=sys.stderr)
            node = next(nodes)


def read(nodes: Iterator[Stock | Stubs], name: str) -> None:
    node = next(nodes)
    node.send(name)
    for place, payload in node.read(name):
        if payload == name:
            return
        report(place, payload)
    sys.exit("the stream ended early")


if __name__ == "__main__":
    signal.alarm(LIFE_SECONDS)
    # The Pulsar library logs to standard output, which is for results alone.
    RESULTS = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    action, protocol, addresses, topic, name = sys.argv[1:]
    with closing(connections(protocol, addresses.split(","), topic)) as nodes:
        {"send": send, "read": read}[action](nodes, name)
