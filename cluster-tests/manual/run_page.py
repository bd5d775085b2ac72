"""Runs the examples of one page of the manual, in their order, in an empty folder.

Usage: run_page.py GEMINGA SUBNET PAGE

SUBNET is a loopback address such as 127.5.6.0, which stands in for the page's 127.0.0.0.
docs/contributing.md says how a page marks its examples.
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT_SECONDS = 240
OWN_NODES = "<!-- starts its own nodes -->"
NOTE = re.compile(r"<!-- (not run|save as|part of|keeps running, and prints): (.+) -->")
OUTCOME = re.compile(r"(.*?)\s+# (prints|fails): (.+)")
# Also after a pipe, `kubectl exec POD --` or `docker compose exec SERVICE`.
GEMINGA_CALL = re.compile(r"(?:^|\| |-- |geminga-\d )geminga ([^|>&#;]*)")
INTERPRETERS = {"sh": "bash", "python": sys.executable, "js": "node"}


class Mistake(Exception):
    pass


@dataclass
class Example:
    line: int
    language: str
    text: str
    note: str = ""
    argument: str = ""

    def commands(self) -> list[str]:
        return self.text.replace("\\\n", "").splitlines()


def examples_of(markdown: str) -> Iterator[Example]:
    comment = ""
    for token in MarkdownIt().parse(markdown):
        if token.type == "fence" and token.map:
            note = NOTE.fullmatch(comment)
            if comment not in ("", OWN_NODES) and not note:
                raise Mistake(f"line {token.map[0]}: {comment} is no known note")
            notes = note.groups() if note else ()
            yield Example(token.map[0] + 1, token.info, token.content, *notes)
        comment = token.content.strip() if token.type == "html_block" else ""


def call(*words: object) -> str:
    return shlex.join(str(word) for word in words)


def with_outcome(command: str) -> str:
    found = OUTCOME.fullmatch(command)
    return call(found[2], found[3], found[1]) if found else command


def without_running(command: str) -> Iterator[str]:
    """What can be checked of a command that needs Docker, Kubernetes or other hosts."""
    for arguments in GEMINGA_CALL.findall(command):
        yield f"geminga {arguments} --help >/dev/null"
    for target in re.findall(r"(?:^|&& )make ([a-z-]+)", command):
        yield call("make", "--dry-run", "-C", ROOT, target) + " >/dev/null"


def check_is_part(example: Example) -> None:
    if "".join(example.text.split()) not in "".join((ROOT / example.argument).read_text().split()):
        raise Mistake(f"line {example.line}: {example.argument} does not have this code")


def steps_of(example: Example, folder: Path, prefix: str) -> Iterator[str]:
    """The lines of the page's script that stand for this example."""
    language, note = example.language, example.note
    if note == "part of":
        return check_is_part(example)
    example.text = example.text.replace("127.0.0.", prefix)
    file = folder / f".line-{example.line}.{language}"
    file.write_text(example.text)
    if language == "toml":
        yield "env -u GEMINGA_LISTEN_BIND " + call(
            "geminga", "config", "check", file, "--skip-key-files"
        )
    if note == "save as":
        yield call("cp", file, example.argument)
    elif note == "not run":
        yield from (step for command in example.commands() for step in without_running(command))
    elif note == "keeps running, and prints":
        yield call("keep_running", example.argument, INTERPRETERS[language], file)
    elif language == "sh":
        yield from map(with_outcome, example.commands())
    elif language in INTERPRETERS:
        yield call(INTERPRETERS[language], file)
    elif language not in ("toml", "json", "text") or example.text.startswith("$ "):
        raise Mistake(f"line {example.line}: nothing checks this {language or 'unnamed'} example")
    return None


def script_of(markdown: str, folder: Path, prefix: str) -> str:
    lines = []
    for example in examples_of(markdown):
        if steps := list(steps_of(example, folder, prefix)):
            lines += [call("echo", f"== the example at line {example.line}"), *steps]
    if lines and OWN_NODES not in markdown:
        lines.insert(0, "keep_running serving geminga serve --data-dir .node")
    return "\n".join([call("source", Path(__file__).with_name("outcomes.sh")), *lines])


def run(geminga: Path, prefix: str, page: Path, folder: Path) -> None:
    programs = folder / "target/release"
    programs.mkdir(parents=True)
    (programs / "geminga").symlink_to(geminga)
    (folder / "examples").symlink_to(ROOT / "examples")
    (folder / ".page.sh").write_text(script_of(page.read_text(), folder, prefix))
    paths = [
        programs,
        Path(sys.executable).parent,
        ROOT / "target/tools/web/bin",
        os.environ["PATH"],
    ]
    environment = {name: it for name, it in os.environ.items() if not name.startswith("GEMINGA_")}
    environment |= {
        "PATH": ":".join(map(str, paths)),
        "GEMINGA_URL": f"{prefix}1:6660",
        "GEMINGA_LISTEN_BIND": f"{prefix}1",
        # The nodes share the cores with other tests, and can stall for over a second.
        "GEMINGA_CLUSTER_SESSION_TIMEOUT_SECONDS": "3",
    }
    with (folder / ".output").open("w+", errors="replace") as output:
        shell = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", ".page.sh"],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            outcome = (
                f"it failed with status {status}" if (status := shell.wait(TIMEOUT_SECONDS)) else ""
            )
        except subprocess.TimeoutExpired:
            outcome = f"it took over {TIMEOUT_SECONDS} seconds"
        finally:
            stop_group(shell.pid)
        output.seek(0)
        print(output.read())
    if outcome:
        raise Mistake(outcome)


def stop_group(leader: int) -> None:
    """Ends what the page has left running."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def main() -> None:
    geminga, subnet, page = sys.argv[1:]
    with tempfile.TemporaryDirectory(prefix="geminga-page-", ignore_cleanup_errors=True) as folder:
        try:
            run(Path(geminga).resolve(), subnet.removesuffix("0"), Path(page), Path(folder))
        except Mistake as mistake:
            sys.exit(f"{page}: {mistake}")


if __name__ == "__main__":
    main()
