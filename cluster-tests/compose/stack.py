"""The repository's docker-compose.yml, under a project name and a loopback address of its own."""

import json
import os
import random
import re
import shutil
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from commands import ROOT, eventually, expect, get, get_json, run

NODES = ["geminga-1", "geminga-2", "geminga-3"]
PORTS = {"pulsar": 6650, "grpc": 6660, "http": 8080}


def find_compose() -> list[str] | None:
    """Docker's plugin, or else a program of its own, such as the one from `make setup`."""
    if shutil.which("docker") and run("docker", "compose", "version", "--short", check=False):
        return ["docker", "compose"]
    search_path = f"{os.environ['PATH']}:{ROOT / 'target/tools/compose/bin'}"
    program = shutil.which("docker-compose", path=search_path)
    return [program] if program else None


def has_engine() -> bool:
    """Whether there is one that runs this host's binaries."""
    is_possible = shutil.which("docker") and os.uname().sysname == "Linux"
    return bool(is_possible and run("docker", "ps", check=False))


class Nodes(ABC):
    """The file's three nodes as the host sees them, however they are run."""

    logs: Path

    @abstractmethod
    def published(self, service: str, port: int) -> str:
        """Where the host reaches a container's port."""

    def url(self, node: str, path: str) -> str:
        return f"http://{self.published(node, PORTS['http'])}/{path}"

    def owner_host(self, topic: str) -> str:
        found = get_json(self.url(NODES[0], f"lookup/v2/topic/persistent/public/default/{topic}"))
        return re.sub(r"^pulsar://|:\d+$", "", found["brokerUrl"])


class Stack(Nodes):
    def __init__(self, command: list[str], logs: Path) -> None:
        self.logs = logs
        # In place of any .env of the user's.
        env_file = logs / "empty.env"
        env_file.touch()
        self.project = f"geminga-test-{random.randbytes(4).hex()}"
        self.network = f"{self.project}_default"
        self.address = f"127.77.{random.randrange(256)}.{random.randrange(1, 255)}"
        self.base_image = f"{self.project}:base"
        self.node_image = f"{self.project}:node"
        self.prometheus_image = f"{self.project}:prometheus"
        self.command = [
            *command,
            f"--file={ROOT / 'docker-compose.yml'}",
            f"--project-name={self.project}",
            f"--env-file={env_file}",
        ]
        self.env = {key: it for key, it in os.environ.items() if not key.startswith("COMPOSE_")}
        self.env |= {
            "IDLE_SECONDS": "2",
            "NODE_IMAGE": self.node_image,
            "PROMETHEUS_IMAGE": self.prometheus_image,
            "PUBLISH_ADDRESS": self.address,
        }

    def compose(self, *arguments: str) -> str:
        return run(*self.command, *arguments, env=self.env)

    def default_config(self) -> str:
        env = {key: it for key, it in self.env.items() if key != "PUBLISH_ADDRESS"}
        return run(*self.command, "--profile=monitoring", "config", env=env)

    def up(self) -> None:
        self.compose("up", "--detach", "--no-build")
        self.until_healthy()

    def containers(self, *labels: str) -> list[str]:
        labels = (f"project={self.project}", *labels)
        filters = [f"--filter=label=com.docker.compose.{label}" for label in labels]
        return run("docker", "ps", "--all", "--quiet", *filters).split()

    def container(self, service: str) -> str:
        [container] = self.containers(f"service={service}")
        return container

    def inspect(self, service: str) -> dict[str, Any]:
        return json.loads(run("docker", "inspect", self.container(service)))[0]

    def health(self, node: str) -> str:
        return self.inspect(node)["State"]["Health"]["Status"]

    def until_healthy(self) -> None:
        for node in NODES:
            eventually(f"{node} to be healthy", lambda node=node: self.health(node) == "healthy")
            eventually(f"{node} to answer the host", lambda node=node: get(self.url(node, "ready")))

    def published(self, service: str, port: int) -> str:
        [binding] = self.inspect(service)["HostConfig"]["PortBindings"][f"{port}/tcp"]
        return f"{binding['HostIp']}:{binding['HostPort']}"

    def owner(self, topic: str) -> str:
        owner = self.owner_host(topic)
        expect(owner in NODES, f"{topic} is owned by {owner}")
        return owner

    def save_logs(self) -> None:
        with (self.logs / "containers.log").open("a") as log:
            print(self.compose("--profile=monitoring", "logs", "--no-color"), file=log)

    def remove(self) -> None:
        # Clients first: Compose did not start them, and they would keep its network in use.
        label = f"--filter=label=geminga.test={self.project}"
        for container in run("docker", "ps", "--all", "--quiet", label).split():
            run("docker", "rm", "--force", "--volumes", container, check=False)
        self.compose("--profile=monitoring", "down", "--volumes", "--timeout=1")

    def docker_run(self, *arguments: str) -> list[str]:
        """The command that runs a container which `remove` will find."""
        return ["docker", "run", "--rm", f"--label=geminga.test={self.project}", *arguments]
