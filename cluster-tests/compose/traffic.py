"""Clients on one topic: each protocol, from the host and, with an engine, from a container."""

import itertools
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from commands import PATIENCE_SECONDS, ROOT, eventually, expect
from stack import NODES, PORTS, Nodes, Stack

TOPIC = "traffic"
RECEIPTS_AT_EACH_STEP = 10


class Client:
    """A running client.py. Its results and its log are files."""

    def __init__(self, command: list[str], name: str, directory: Path) -> None:
        self.name = name
        self.results, self.log = directory / f"{name}.out", directory / f"{name}.log"
        with self.results.open("w") as out, self.log.open("w") as err:
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, stderr=err)

    def messages(self) -> list[str]:
        # The last line may be half written.
        return self.results.read_text().split("\n")[:-1]

    def finish(self) -> list[str]:
        self.process.communicate(timeout=PATIENCE_SECONDS)
        expect(self.process.returncode == 0, f"{self.name} failed:\n{self.log.read_text()}")
        return self.messages()


class Traffic:
    def __init__(self, stack: Nodes) -> None:
        self.stack = stack
        places = ["host", "container"] if isinstance(stack, Stack) else ["host"]
        self.kinds = list(itertools.product(places, ["pulsar", "grpc"]))
        self.senders: list[Client] = []
        # Of all clients so far. Each puts its own in a payload.
        self.names: list[str] = []

    @contextmanager
    def clients(self, action: str, nodes: list[str]) -> Iterator[list[Client]]:
        clients = []
        try:
            for place, protocol in self.kinds:
                name = f"{len(self.names):02}-{action}-{place}-{protocol}"
                self.names.append(name)
                port = PORTS[protocol]
                if place == "host":
                    python, addresses = [], [self.stack.published(it, port) for it in nodes]
                else:
                    python, addresses = self.in_container(), [f"{it}:{port}" for it in nodes]
                python += ["/usr/bin/env", f"PYTHONPATH={ROOT / 'cluster-tests/python'}"]
                python += [sys.executable, str(Path(__file__).with_name("client.py"))]
                arguments = [action, protocol, ",".join(addresses), TOPIC, name]
                clients.append(Client(python + arguments, name, self.stack.logs))
            yield clients
        finally:
            for client in clients:
                client.process.kill()
                client.process.wait()

    def in_container(self) -> list[str]:
        """The container borrows this host's Python, and has only the project's network."""
        assert isinstance(self.stack, Stack)
        shared = {"/usr", "/lib", "/lib64", sys.base_prefix, sys.prefix}
        shared |= {str(ROOT / "proto"), str(ROOT / "cluster-tests")}
        volumes = [f"--volume={path}:{path}:ro" for path in sorted(shared) if os.path.isdir(path)]
        network = [f"--network={self.stack.network}", "--dns=127.0.0.1"]
        image = self.stack.base_image
        return self.stack.docker_run("--interactive", *network, *volumes, image)

    @contextmanager
    def flowing(self) -> Iterator[None]:
        """All the clients send for as long as this lasts."""
        with self.clients("send", NODES) as senders:
            self.senders += senders
            self.until_more_receipts()
            yield
            for sender in senders:
                sender.finish()

    def until_more_receipts(self) -> None:
        running = self.senders[-len(self.kinds) :]
        goals = [len(sender.messages()) + RECEIPTS_AT_EACH_STEP for sender in running]
        for sender, goal in zip(running, goals, strict=True):
            eventually(
                f"receipts for {sender.name}",
                lambda sender=sender, goal=goal: len(sender.messages()) >= goal,
            )

    def check_no_send_failed(self) -> None:
        """A failed send leaves a gap in its sender's numbers."""
        for sender in self.senders:
            numbers = [int(it.rpartition("/")[2]) for it in sender.messages()]
            complaint = f"a send of {sender.name} failed:\n{sender.log.read_text()}"
            expect(numbers == list(range(len(numbers))), complaint)

    def verify(self, nodes: list[str]) -> int:
        """Each client must read every message receipted so far: once, in order, under its id."""
        receipted = {sender.name: sender.messages() for sender in self.senders}
        with self.clients("read", nodes) as readers:
            for reader in readers:
                read = reader.finish()
                for sender, sent in receipted.items():
                    wanted = set(sent)
                    lost = sorted(wanted - set(read))
                    expect(not lost, f"{reader.name} lacks {len(lost)} messages: {lost[:3]}")
                    in_order = [it for it in read if it in wanted] == sent
                    expect(in_order, f"{reader.name} got {sender}'s out of order, or twice")
        return sum(map(len, receipted.values()))
