"""What docker-compose.yml and the Dockerfile together say of each node's container."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from commands import ROOT, run
from stack import NODES


@dataclass
class Service:
    command: list[str]
    environment: dict[str, str]
    health_check: list[str]
    # The name of the volume at each path.
    volumes: dict[str, str]
    # The host's address and port for each of the container's ports.
    ports: dict[int, tuple[str, int]]


class Image:
    """The Dockerfile's last stage."""

    def __init__(self) -> None:
        text = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
        self.stage = text.rpartition("\nFROM ")[2]

    def lines(self, instruction: str) -> list[str]:
        return re.findall(rf"(?m)^{instruction} (.*)$", self.stage)

    def environment(self) -> dict[str, str]:
        return dict(it.split("=", 1) for line in self.lines("ENV") for it in shlex.split(line))

    def words(self, instruction: str) -> list[str]:
        return yaml.safe_load(self.lines(instruction)[-1])

    def programs(self, binary: Path) -> dict[str, Path]:
        """Where this host has those that it puts on its PATH. `binary` is the one that it builds."""
        programs = {}
        for *flags, source, destination in map(shlex.split, self.lines("COPY")):
            if destination == "/usr/local/bin/":
                programs[Path(source).name] = binary if flags else ROOT / source
        return programs


def read_services(
    compose: list[str], file: Path, variables: dict[str, str], scratch: Path
) -> dict[str, Service]:
    """Has Compose validate the file, and resolve its anchors and variables."""
    # In place of any .env of the user's.
    env_file = scratch / "empty.env"
    env_file.touch()
    env = {key: it for key, it in os.environ.items() if not key.startswith("COMPOSE_")}
    env |= variables | {"DOCKER_HOST": f"unix://{scratch}/no-engine"}
    flags = [f"--file={file}", f"--env-file={env_file}", "--profile=monitoring"]
    # YAML, since Compose 1 prints no JSON.
    config = yaml.safe_load(run(*compose, *flags, "--project-name=geminga", "config", env=env))
    return {node: service(config["services"][node], Image()) for node in NODES}


def service(given: dict[str, Any], image: Image) -> Service:
    def words(key: str, instruction: str) -> list[str]:
        value = given.get(key) or image.words(instruction)
        return shlex.split(value) if isinstance(value, str) else value

    kind, *check = given["healthcheck"]["test"]
    return Service(
        command=words("entrypoint", "ENTRYPOINT") + words("command", "CMD"),
        environment=image.environment() | {k: str(v) for k, v in given["environment"].items()},
        health_check=check if kind == "CMD" else shlex.split(check[0]),
        volumes=dict(map(volume, given["volumes"])),
        ports=dict(map(port, given["ports"])),
    )


# Compose 1 prints these as text, and later versions as mappings.
def volume(given: str | dict[str, Any]) -> tuple[str, str]:
    if isinstance(given, str):
        source, target, *_ = given.split(":")
        return target, source
    return given["target"], given["source"]


def port(given: str | dict[str, Any]) -> tuple[int, tuple[str, int]]:
    if isinstance(given, str):
        host, published, target = given.removesuffix("/tcp").split(":")
        return int(target), (host, int(published))
    return given["target"], (given.get("host_ip", "0.0.0.0"), int(given["published"]))
