"""Assembles images from this host's own files, so that the test pulls and compiles nothing."""

import os
import re
import shutil
import tarfile
from pathlib import Path

from commands import ROOT, expect, run

# What the Dockerfile's runtime stage, the health check and the test use of a base image.
BASE_PROGRAMS = ["bash", "cat", "groupadd", "install", "sh", "useradd"]
BASE_FILES = {
    "etc/group": "root:x:0:\n",
    "etc/login.defs": "",
    "etc/passwd": "root:x:0:0::/root:/bin/sh\n",
}
# Marks the stand-in build stage, which has no tag to remove it by.
STAGE_LABEL = "geminga.test.stage-of"


def libraries(program: Path) -> set[Path]:
    # ldd fails on a static program, which needs none.
    listing = run("ldd", program, check=False)
    expect("not found" not in listing, f"{program} lacks a library:\n{listing}")
    return {Path(os.path.normpath(path)) for path in re.findall(r"(/.*) \(0x", listing)}


def copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, destination)


def build_base(tag: str, to_support: list[Path], scratch: Path) -> None:
    """Stands in for Debian's image. It also has the libraries of the programs `to_support`."""
    root = scratch / "base"
    search_path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    programs = []
    for name in BASE_PROGRAMS:
        found = shutil.which(name, path=search_path)
        expect(found, f"{name} is not installed")
        programs.append(Path(str(found)))
        copy(programs[-1], root / "bin" / name)
    for library in set().union(*map(libraries, programs + to_support)):
        copy(library, root / library.relative_to("/"))
    for directory in ["etc", "tmp"]:
        (root / directory).mkdir(exist_ok=True)
    for name, text in BASE_FILES.items():
        (root / name).write_text(text)

    def for_everyone(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.mode = 0, 0, 0o755
        return member

    with tarfile.open(scratch / "base.tar", "w") as archive:
        archive.add(root, arcname=".", filter=for_everyone)
    run("docker", "import", scratch / "base.tar", tag)


def build_node(tag: str, base: str, binary: Path, scratch: Path) -> None:
    """Builds the real Dockerfile, with a copy of `binary` in place of its build stage."""
    context = scratch / "node"
    shutil.copytree(ROOT / "deploy", context / "deploy")
    shutil.copy(ROOT / ".dockerignore", context)
    run("strip", "-o", context / "geminga", binary)
    (context / "geminga").chmod(0o755)
    dockerfile, stages = re.subn(
        r"(?ms)^FROM \S+ AS build$.*?(?=^FROM )",
        f"FROM scratch AS build\nLABEL {STAGE_LABEL}={tag}\nCOPY geminga /out/bin/\n",
        (ROOT / "Dockerfile").read_text(),
    )
    expect(stages == 1, "the Dockerfile has no stage named build")
    (context / "Dockerfile").write_text(dockerfile)
    build(tag, context, f"--build-arg=RUNTIME_IMAGE={base}")


def build_prometheus(tag: str, base: str, binary: Path, scratch: Path) -> None:
    """Like the official image, it runs as nobody and may write only to /prometheus."""
    context = scratch / "prometheus"
    copy(binary, context / "prometheus")
    (context / "Dockerfile").write_text(
        f"FROM {base}\n"
        "COPY prometheus /bin/\n"
        "RUN install -d -o 65534 /prometheus\n"
        "USER 65534\n"
        'ENTRYPOINT ["/bin/prometheus"]\n'
    )
    build(tag, context)


def build(tag: str, context: Path, *flags: str) -> None:
    run("docker", "build", "--force-rm", "--network=none", f"--tag={tag}", *flags, context)


def remove(tags: list[str]) -> None:
    for tag in tags:
        run("docker", "image", "rm", tag, check=False)
        run("docker", "image", "prune", "--force", f"--filter=label={STAGE_LABEL}={tag}")
