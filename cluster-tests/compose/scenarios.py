"""The steps of the compose test, in the order that `run_all` takes them."""

import re
import tempfile
import time
from pathlib import Path

import images
import monitoring
from commands import eventually, expect, get, run
from stack import NODES, Nodes, Stack
from traffic import TOPIC, Traffic

STARTED = time.monotonic()


def passed(what: str) -> None:
    print(f"{time.monotonic() - STARTED:4.0f} s  ok  {what}", flush=True)


def no_node_is_root(stack: Stack) -> None:
    for node in NODES:
        status = run("docker", "exec", stack.container(node), "cat", "/proc/1/status")
        fields = {key: it.split() for key, it in re.findall(r"(?m)^(\w+):(.*)$", status)}
        expect(fields["Name"] == ["geminga"], f"{node} runs {fields['Name']}")
        expect("0" not in fields["Uid"] + fields["Gid"], f"{node} runs as root")
    passed("no node is root")


def verify(traffic: Traffic, when: str, without: str | None = None) -> None:
    nodes = [node for node in NODES if node != without]
    count = traffic.verify(nodes)
    passed(f"{when}: {len(traffic.kinds)} clients read all {count} receipted messages")


def publishes_on_loopback_alone(stack: Stack) -> None:
    config = stack.default_config()
    # Compose 1 prints ADDRESS:PORT:PORT/tcp, and later versions a mapping.
    ports = re.findall(r"published: |:\d+/tcp", config)
    on_loopback = re.findall(r"host_ip: 127\.0\.0\.1\n|- 127\.0\.0\.1:\d+:", config)
    expect(ports and len(on_loopback) == len(ports), f"a port is not on 127.0.0.1:\n{config}")
    passed(f"all {len(ports)} ports are published on 127.0.0.1 alone")


def the_image_alone_is_one_node(stack: Stack) -> None:
    container = run(*stack.docker_run("--detach", "--network=none", stack.node_image))
    health = ["docker", "inspect", "--format={{.State.Health.Status}}", container]
    eventually("a single node to be healthy", lambda: run(*health) == "healthy")
    run("docker", "exec", container, "geminga", "topics", "create", "alone")
    run("docker", "stop", container)
    passed("the image alone is one node")


def every_node_serves(traffic: Traffic) -> None:
    """Two of the three must relay, since the host cannot dial the owner's name."""
    for node in NODES:
        traffic.verify([node])
    traffic.check_no_send_failed()
    passed("each node serves both protocols to the host and to containers, and no send fails")


def the_owner_is_killed(stack: Stack, traffic: Traffic) -> None:
    victim = stack.owner(TOPIC)
    run("docker", "kill", stack.container(victim))
    traffic.until_more_receipts()
    verify(traffic, f"the owner, {victim}, is killed", without=victim)
    run("docker", "start", stack.container(victim))
    stack.until_healthy()
    verify(traffic, f"{victim} is started again")


def the_owner_is_cut_off(stack: Stack, traffic: Traffic) -> None:
    victim = stack.owner(TOPIC)
    container = stack.container(victim)
    run("docker", "network", "disconnect", stack.network, container)
    traffic.until_more_receipts()
    eventually(f"{victim} to be unhealthy", lambda: stack.health(victim) == "unhealthy")
    verify(traffic, f"the owner, {victim}, is cut off and unhealthy", without=victim)
    run("docker", "network", "connect", f"--alias={victim}", stack.network, container)
    stack.until_healthy()
    verify(traffic, f"{victim} is connected again")


def a_node_that_exits_is_restarted(stack: Stack, traffic: Traffic) -> None:
    """Docker takes `docker kill` for an operator's wish, so this signal comes from within."""
    victim = stack.owner(TOPIC)
    restarts = stack.inspect(victim)["RestartCount"]
    # The shell may die with the container before it can report success.
    run("docker", "exec", stack.container(victim), "sh", "-c", "kill 1", check=False)
    eventually(f"{victim} to restart", lambda: stack.inspect(victim)["RestartCount"] > restarts)
    stack.until_healthy()
    traffic.until_more_receipts()
    verify(traffic, f"the owner, {victim}, exits and Docker restarts it")


def down_and_up(stack: Stack, traffic: Traffic) -> None:
    stack.save_logs()
    stack.compose("down")
    expect(not stack.containers(), "down left containers behind")
    stack.up()
    verify(traffic, "down, then up")


def an_idle_topic_is_closed(stack: Nodes) -> None:
    def is_closed() -> bool:
        scraped = "\n".join(get(stack.url(node, "metrics")) for node in NODES)
        closed = re.search(r"(?m)^geminga_idle_closes_total [1-9]", scraped)
        return bool(closed) and f'/{TOPIC}"' not in scraped

    eventually("the idle topic to close", is_closed)
    passed("the topic is closed once idle")


def monitoring_has_data(stack: Stack, traffic: Traffic, has_prometheus: bool) -> None:
    with traffic.flowing():
        subscribe = ["geminga", "subscriptions", "create", TOPIC, "backlog"]
        run("docker", "exec", stack.container(NODES[0]), *subscribe)
        count = monitoring.check_series_are_exported(stack)
        passed(f"the nodes export all {count} series that the rules and the dashboard name")
        if not has_prometheus:
            print("skipped: there is no prometheus binary to run the dashboard's queries")
            return
        stack.compose("--profile=monitoring", "up", "--detach", "--no-build", "prometheus")
        count = monitoring.check_prometheus(stack)
        passed(f"Prometheus evaluates the rules, and has data for all {count} panel queries")


def build_images(stack: Stack, binary: Path, prometheus: Path | None) -> None:
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        programs = [binary, prometheus] if prometheus else [binary]
        images.build_base(stack.base_image, programs, scratch)
        images.build_node(stack.node_image, stack.base_image, binary, scratch)
        if prometheus:
            images.build_prometheus(stack.prometheus_image, stack.base_image, prometheus, scratch)
    passed("the Dockerfile's runtime stage builds")


def run_all(stack: Stack, binary: Path, prometheus: Path | None) -> None:
    publishes_on_loopback_alone(stack)
    build_images(stack, binary, prometheus)
    the_image_alone_is_one_node(stack)
    stack.up()
    no_node_is_root(stack)
    traffic = Traffic(stack)
    with traffic.flowing():
        every_node_serves(traffic)
        the_owner_is_killed(stack, traffic)
        the_owner_is_cut_off(stack, traffic)
        a_node_that_exits_is_restarted(stack, traffic)
    down_and_up(stack, traffic)
    an_idle_topic_is_closed(stack)
    monitoring_has_data(stack, traffic, prometheus is not None)
