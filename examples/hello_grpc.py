"""Sends a message and receives it over plain gRPC.

pip install grpcio grpcio-tools; python examples/hello_grpc.py [HOST:6660]
"""

import queue
import sys
from pathlib import Path

import grpc

# This makes the stubs at run time. An application would generate them once, with protoc.
sys.path.append(str(Path(__file__).resolve().parents[1] / "proto"))
pb, services = grpc.protos_and_services("geminga/v1/messaging.proto")


def main(address: str = "127.0.0.1:6660") -> None:
    stub = services.MessagingStub(grpc.insecure_channel(address))
    stub.Publish(pb.PublishRequest(topic="greetings", messages=[{"payload": b"hello from gRPC"}]))

    subscription = {"name": "me", "start": {"earliest": {}}}
    requests: queue.Queue[object] = queue.Queue()
    requests.put(
        pb.SubscribeRequest(open={"topic": "greetings", "subscription": subscription, "permits": 1})
    )
    for response in stub.Subscribe(iter(requests.get, None)):
        if response.HasField("delivery"):
            print(response.delivery.message.payload.decode())
            requests.put(pb.SubscribeRequest(ack={"ids": [response.delivery.id]}))
            # Ending the requests ends the stream, once the ack is durable.
            requests.put(None)


if __name__ == "__main__":
    main(*sys.argv[1:])
