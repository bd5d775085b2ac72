"""Running commands, and waiting with a deadline."""

import json
import subprocess
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
PATIENCE_SECONDS = 60

T = TypeVar("T")


class Failure(Exception):
    pass


def expect(condition: object, complaint: str) -> None:
    if not condition:
        raise Failure(complaint)


def run(*command: str | Path, env: dict[str, str] | None = None, check: bool = True) -> str:
    """Returns the command's output."""
    done = subprocess.run(
        command,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE_SECONDS,
        check=False,
    )
    if check and done.returncode != 0:
        raise Failure(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def eventually(what: str, attempt: Callable[[], T | None]) -> T:
    """Returns the first true result. An attempt that fails is made again."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            if result := attempt():
                return result
            last = repr(result)
        except (Failure, OSError) as error:
            last = str(error)
        expect(time.monotonic() < deadline, f"gave up waiting for {what}: {last}")
        time.sleep(0.2)


def get(url: str) -> str:
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(url, timeout=5) as response:
        return response.read().decode()


def get_json(url: str) -> dict[str, Any]:
    return json.loads(get(url))
