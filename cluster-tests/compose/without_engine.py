"""Runs a Compose file's nodes through a failover, with no Docker engine."""

import argparse
import signal
import sys
from ipaddress import IPv4Address
from pathlib import Path

import scenarios
from commands import Failure, expect
from main import LIMIT_SECONDS, stop
from processes import Processes
from services import Image, read_services
from stack import find_compose
from traffic import TOPIC, Traffic

# Of the subnet's addresses, the one that stands for the host.
HOST_NUMBER = 100


def the_host_needs_only_published_ports(nodes: Processes, traffic: Traffic) -> None:
    """Here the host could dial the owner itself, which it cannot with containers."""
    for node in nodes.services:
        traffic.verify([node])
    for name in traffic.names:
        expect(nodes.came_by_a_published_port(name), f"{name} has dialled a container")
    scenarios.passed("each node serves both protocols through its published ports")


def the_owner_is_killed(nodes: Processes, traffic: Traffic) -> None:
    victim = nodes.owner(TOPIC)
    nodes.kill(victim)
    expect(not nodes.is_healthy(victim), f"{victim} is dead, and passes its health check")
    traffic.until_more_receipts()
    scenarios.verify(traffic, f"the owner, {victim}, is killed", without=victim)
    nodes.start(victim)
    nodes.until_healthy()


def run_all(nodes: Processes) -> None:
    nodes.up()
    scenarios.passed("the nodes start, and pass their health checks")
    traffic = Traffic(nodes)
    with traffic.flowing():
        the_host_needs_only_published_ports(nodes, traffic)
        the_owner_is_killed(nodes, traffic)
    nodes.down()
    for node in nodes.services:
        nodes.start(node)
    nodes.until_healthy()
    scenarios.verify(traffic, "all are killed, and start from their volumes")
    scenarios.an_idle_topic_is_closed(nodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a geminga built for this host")
    parser.add_argument("subnet", type=IPv4Address, help="an unused one, such as 127.77.1.0")
    parser.add_argument("file", type=Path, help="in a scratch folder, which gets logs and data")
    arguments = parser.parse_args()
    if not arguments.subnet.is_loopback:
        parser.error(f"{arguments.subnet} is not on the loopback interface")

    compose, scratch = find_compose(), arguments.file.resolve().parent
    if compose is None:
        sys.exit("Docker Compose is missing; run `make setup`")
    for number in [signal.SIGALRM, signal.SIGHUP, signal.SIGINT, signal.SIGTERM]:
        signal.signal(number, stop)
    signal.alarm(LIMIT_SECONDS // 2)
    host = str(arguments.subnet + HOST_NUMBER)
    try:
        variables = {"IDLE_SECONDS": "2", "PUBLISH_ADDRESS": host}
        services = read_services(compose, arguments.file, variables, scratch)
        published = {ip for it in services.values() for ip, _ in it.ports.values()}
        expect(published == {host}, "a port is not published on PUBLISH_ADDRESS")
        programs = Image().programs(arguments.binary.resolve())
        nodes = Processes(services, programs, arguments.subnet, scratch)
        try:
            run_all(nodes)
        finally:
            nodes.down()
    except Failure as failure:
        sys.exit(f"FAILED: {failure}")


if __name__ == "__main__":
    main()
