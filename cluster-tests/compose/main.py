"""Runs docker-compose.yml under faults, and checks that no receipted message is lost."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import images
import scenarios
from commands import ROOT, Failure
from stack import Stack, find_compose, has_engine

LIMIT_SECONDS = 600


def stop(number: int, _frame: object) -> None:
    # Not a Failure, which `eventually` would take for one bad attempt.
    sys.exit("FAILED: out of time" if number == signal.SIGALRM else "interrupted")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a geminga built for this host")
    parser.add_argument("--if-available", action="store_true", help="pass if Docker is absent")
    arguments = parser.parse_args()

    compose = find_compose()
    if compose is None or not has_engine():
        print("The compose test did not run: it needs Linux, a Docker engine and Compose.")
        sys.exit(0 if arguments.if_available else 1)
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} is not a file")
    search_path = f"{ROOT / 'target/tools/usr/bin'}:{os.environ['PATH']}"
    prometheus = shutil.which("prometheus", path=search_path)

    logs = Path(tempfile.mkdtemp(prefix="geminga-compose-"))
    stack = Stack(compose, logs)
    print(f"Project {stack.project}, on {stack.address}. A failure keeps {logs}.", flush=True)
    for number in [signal.SIGALRM, signal.SIGHUP, signal.SIGINT, signal.SIGTERM]:
        signal.signal(number, stop)
    signal.alarm(LIMIT_SECONDS)
    with ExitStack() as clean_up:
        clean_up.callback(
            images.remove, [stack.prometheus_image, stack.node_image, stack.base_image]
        )
        clean_up.callback(stack.remove)
        clean_up.callback(stack.save_logs)
        clean_up.callback(signal.alarm, 0)
        try:
            scenarios.run_all(stack, arguments.binary, Path(prometheus) if prometheus else None)
        except Failure as failure:
            sys.exit(f"FAILED: {failure}")
    shutil.rmtree(logs)
    scenarios.passed("everything is removed")


if __name__ == "__main__":
    main()
