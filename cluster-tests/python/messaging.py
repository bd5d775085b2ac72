"""Uses the Messaging service through stubs generated from the .proto files, with no SDK.

Usage: messaging.py PUBLISH_ADDRESS CONSUME_ADDRESS TOPIC
"""

import importlib
import os
import queue
import sys
import tempfile
from pathlib import Path

import grpc
from grpc_tools import protoc

PROTO = Path(__file__).resolve().parents[2] / "proto"


def generate_stubs():
    with tempfile.TemporaryDirectory() as out:
        files = [str(path) for path in (PROTO / "geminga" / "v1").glob("*.proto")]
        flags = [f"-I{PROTO}", f"--python_out={out}", f"--grpc_python_out={out}"]
        assert protoc.main(["protoc", *flags, *files]) == 0
        sys.path.insert(0, out)
        names = ["common_pb2", "messaging_pb2", "messaging_pb2_grpc"]
        return [importlib.import_module(f"geminga.v1.{name}") for name in names]


common, pb, services = generate_stubs()


def message(number):
    return pb.Message(payload=b"%d" % number, key=b"k", properties={"n": str(number)})


def publish(stub, topic):
    batch = pb.PublishRequest(topic=topic, messages=[message(n) for n in range(100)])
    receipts = list(stub.Publish(batch).receipts)

    requests = [pb.PublishStreamRequest(open=pb.PublishStreamRequest.Open(topic=topic))]
    requests += [pb.PublishStreamRequest(message=message(n)) for n in range(100, 200)]
    opened, *rest = stub.PublishStream(iter(requests))
    assert opened.WhichOneof("response") == "opened"
    return [receipt.id for receipt in receipts + [response.receipt for response in rest]]


def consume(stub, topic, ids):
    Request = pb.SubscribeRequest
    requests = queue.Queue()
    earliest = common.Place(earliest=common.Empty())
    subscription = common.SubscriptionOptions(name="from-python", start=earliest)
    opening = Request.Open(topic=topic, subscription=subscription, permits=50)
    requests.put(Request(open=opening))
    responses = stub.Subscribe(iter(requests.get, None))
    assert next(responses).WhichOneof("response") == "opened"

    for number, expected_id in enumerate(ids):
        delivery = next(responses).delivery
        assert delivery.id == expected_id
        assert delivery.message.payload == b"%d" % number
        assert (delivery.message.key, delivery.message.properties["n"]) == (b"k", str(number))
        if number % 50 == 49:
            # The permits are spent, so the next response can only be the confirmation.
            acked = ids[min(number, 149)]
            requests.put(Request(ack=Request.Ack(ids=[acked], cumulative=True, request_id=number)))
            assert next(responses).ack_confirmed.request_id == number
            requests.put(Request(flow=Request.Flow(permits=50)))
    requests.put(None)
    assert list(responses) == []


def subscribe_shared(stub, topic, **more):
    requests = queue.Queue()
    earliest = common.Place(earliest=common.Empty())
    shared = common.SUBSCRIPTION_TYPE_SHARED
    options = common.SubscriptionOptions(name="s", type=shared, start=earliest)
    opening = pb.SubscribeRequest.Open(topic=topic, subscription=options, permits=9, **more)
    requests.put(pb.SubscribeRequest(open=opening))
    responses = stub.Subscribe(iter(requests.get, None))
    assert next(responses).WhichOneof("response") == "opened"
    return requests, responses


def move_in_a_transaction(stub, source, target):
    """The first attempt is aborted, so the message comes again, and only the second is seen."""
    Request = pb.SubscribeRequest
    stub.Publish(pb.PublishRequest(topic=source, messages=[message(7)]))
    requests, responses = subscribe_shared(stub, source)
    for attempt, end in enumerate([stub.AbortTransaction, stub.CommitTransaction]):
        delivery = next(responses).delivery
        assert delivery.redelivery_count == attempt
        transaction = stub.BeginTransaction(pb.BeginTransactionRequest()).transaction
        ack = Request.Ack(ids=[delivery.id], request_id=1, transaction=transaction)
        requests.put(Request(ack=ack))
        assert next(responses).ack_confirmed.request_id == 1
        result = pb.Message(payload=b"%d" % attempt, transaction=transaction)
        stub.Publish(pb.PublishRequest(topic=target, messages=[result]))
        end(common.TransactionRequest(transaction=transaction))
    target_requests, results = subscribe_shared(stub, target)
    assert next(results).delivery.message.payload == b"1"
    requests.put(None)
    target_requests.put(None)


def nack_until_dead(stub, topic):
    """On a Shared subscription, a message that is nacked twice moves to another topic."""
    Request = pb.SubscribeRequest
    stub.Publish(pb.PublishRequest(topic=topic, messages=[message(7)]))
    policy = Request.DeadLetter(max_redeliveries=1, topic="dead")
    requests, responses = subscribe_shared(stub, topic, nack_delay_ms=0, dead_letter=policy)
    for count in range(2):
        delivery = next(responses).delivery
        assert delivery.redelivery_count == count
        requests.put(Request(nack=Request.Nack(ids=[delivery.id])))
    dead_requests, dead = subscribe_shared(stub, "dead")
    assert next(dead).delivery.message.payload == b"7"
    requests.put(None)
    dead_requests.put(None)


def large_message_in_parts(stub, topic):
    """Neither side's default limit of 4 MiB is raised."""
    Request, payload, step = pb.PublishStreamRequest, os.urandom(20 << 20), 3 << 20

    def publish_claiming(size):
        start = pb.LargeMessage(message=pb.Message(key=b"k"), size=size)
        requests = [Request(open=Request.Open(topic=topic)), Request(large_message=start)]
        requests += [Request(part=payload[at : at + step]) for at in range(0, len(payload), step)]
        try:
            return list(stub.PublishStream(iter(requests)))[1].receipt
        except grpc.RpcError as error:
            return error.details()

    assert "come to more" in publish_claiming(len(payload) - 1)
    assert "end before" in publish_claiming(len(payload) + 1)
    assert "max_assembled_bytes" in publish_claiming(1 << 30)
    assert "2147483647" in publish_claiming(2 << 30)
    receipt = publish_claiming(len(payload))

    earliest = common.Place(earliest=common.Empty())
    subscription = common.SubscriptionOptions(name="s", start=earliest)
    opening = pb.SubscribeRequest.Open(
        topic=topic, subscription=subscription, permits=1, accept_parts=True
    )
    requests = queue.Queue()
    requests.put(pb.SubscribeRequest(open=opening))
    responses = stub.Subscribe(iter(requests.get, None))
    next(responses)
    delivery = next(responses).delivery
    rest = b""
    while len(rest) < delivery.remaining_size:
        rest += next(responses).part
    assert (delivery.id, delivery.message.key) == (receipt.id, b"k")
    assert delivery.message.payload + rest == payload
    requests.put(None)
    assert list(responses) == []


def refusal(stub, request):
    try:
        stub.Publish(request)
    except grpc.RpcError as error:
        assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
        return error.details()
    raise AssertionError("the request was accepted")


def main(publish_address, consume_address, topic):
    publisher = services.MessagingStub(grpc.insecure_channel(publish_address))
    assert "invalid topic name" in refusal(publisher, pb.PublishRequest(topic="a/b"))
    oversized = [message(0), pb.Message(payload=bytes(6 << 20))]
    assert "max_message_size" in refusal(
        publisher, pb.PublishRequest(topic=topic, messages=oversized)
    )

    ids = publish(publisher, topic)
    assert len(ids) == 200
    nack_until_dead(publisher, "poison")
    move_in_a_transaction(publisher, "orders", "invoices")
    large_message_in_parts(publisher, "large")
    consume(services.MessagingStub(grpc.insecure_channel(consume_address)), topic, ids)


if __name__ == "__main__":
    main(*sys.argv[1:])
