"""Runs the file's services as processes, with an address and folders in place of a container."""

import os
import re
import subprocess
from ipaddress import IPv4Address
from pathlib import Path

from commands import Failure, eventually, expect, get
from forwarder import Forwarder
from services import Service
from stack import NODES, Nodes


class Processes(Nodes):
    def __init__(
        self,
        services: dict[str, Service],
        programs: dict[str, Path],
        subnet: IPv4Address,
        logs: Path,
    ) -> None:
        self.services, self.programs, self.logs = services, programs, logs
        self.addresses = {node: str(subnet + number) for number, node in enumerate(NODES, 1)}
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self.forwarders: list[Forwarder] = []

    def localise(self, node: str, text: str) -> str:
        """Maps hosts and paths, and changes nothing else. It fails on any that leads elsewhere."""

        def host(match: re.Match[str]) -> str:
            expect(match[0] in self.addresses, f"{match[0]} is not a node")
            return self.addresses[match[0]]

        def path(match: re.Match[str]) -> str:
            for target, name in self.services[node].volumes.items():
                if Path(match[0]).is_relative_to(target):
                    folder = self.logs / "volumes" / Path(name).name
                    folder.mkdir(parents=True, exist_ok=True)
                    return str(folder / Path(match[0]).relative_to(target))
            raise Failure(f"{match[0]} is on no volume of {node}")

        text = re.sub(rf"[\w.-]+(?=:\d)|{'|'.join(NODES)}", host, text)
        text = re.sub(r"(?:^|(?<==))/\S*", path, text)
        return text.replace("0.0.0.0", self.addresses[node])

    def launch(self, node: str, command: list[str], log: Path) -> subprocess.Popen[bytes]:
        name, *arguments = command
        expect(name in self.programs, f"the image has no program {name}")
        given = self.services[node].environment
        env = {key: self.localise(node, value) for key, value in given.items()}
        arguments = [self.localise(node, it) for it in arguments]
        bind = env.get("GEMINGA_LISTEN_BIND")
        expect(bind == self.addresses[node], f"others could not reach {node}, on {bind}")
        expect(env.get("GEMINGA_NODE_DATA_DIR", "").startswith("/"), f"{node} has no data folder")
        with log.open("ab") as output:
            return subprocess.Popen(
                [self.programs[name], *arguments],
                env=env | {"PATH": os.environ["PATH"]},
                cwd=self.logs,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def up(self) -> None:
        for node, service in self.services.items():
            for target, published in service.ports.items():
                self.forwarders.append(Forwarder(published, (self.addresses[node], target)))
            self.start(node)
        self.until_healthy()

    def start(self, node: str) -> None:
        log = self.logs / f"{node}.log"
        self.running[node] = self.launch(node, self.services[node].command, log)

    def kill(self, node: str) -> None:
        process = self.running.pop(node)
        process.kill()
        process.wait()

    def down(self) -> None:
        for node in list(self.running):
            self.kill(node)

    def is_healthy(self, node: str) -> bool:
        log = self.logs / f"{node}-health.log"
        return self.launch(node, self.services[node].health_check, log).wait() == 0

    def until_healthy(self) -> None:
        def all_are_healthy() -> bool:
            for node, process in self.running.items():
                if process.poll() is not None:
                    # Not a Failure, which `eventually` would take for one bad attempt.
                    log = (self.logs / f"{node}.log").read_text()
                    raise SystemExit(f"FAILED: {node} has exited:\n{log}")
            return all(map(self.is_healthy, NODES))

        # Outside `eventually`, so that a check which cannot run fails at once.
        self.is_healthy(NODES[0])
        eventually("the nodes to be healthy", all_are_healthy)
        for node in NODES:
            get(self.url(node, "ready"))

    def published(self, service: str, port: int) -> str:
        ports = self.services[service].ports
        expect(port in ports, f"{service} does not publish port {port}")
        return "{}:{}".format(*ports[port])

    def owner(self, topic: str) -> str:
        return {address: node for node, address in self.addresses.items()}[self.owner_host(topic)]

    def came_by_a_published_port(self, payload: str) -> bool:
        return any(payload.encode() in sent for it in self.forwarders for sent in it.sent)
