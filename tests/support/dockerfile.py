"""Carries out a Dockerfile's steps with no Docker: each stage is a folder, and each command runs chrooted in it.

A minimal Debian with its own Python stands in for the base image. It is made once, and kept in `.cache/`.
"""

import json
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

from tests.support.servers import program

_CACHE = Path(__file__).parents[2] / ".cache"
_DEBIAN_OF = {"python:3.11-slim": "bookworm"}  # the release whose Python is that image's
_PACKAGES = "ca-certificates,python3-venv,python-is-python3"
_PATH = "/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin"
# How this machine reaches its package mirrors.
_NETWORK_FILES = ("etc/hosts", "etc/resolv.conf", "etc/pip.conf", "etc/ssl/certs/ca-certificates.crt")


@dataclass
class Stage:
    root: Path
    environ: dict = field(default_factory=lambda: {"PATH": _PATH})
    user: str = "root"
    declared: dict = field(default_factory=dict)  # the arguments of CMD, EXPOSE and the like

    def inside(self, *command):
        """`command`, made to run in the root as the image's user, with only the image's variables."""
        variables = [f"{name}={value}" for name, value in self.environ.items()]
        return [program("chroot"), f"--userspec={self.user}", str(self.root), "env", "-i", *variables, *command]

    def as_container(self, *command):
        """As `inside`, and as process 1 of its own /proc. Whatever it starts ends with it."""
        apart = [program("unshare"), "--pid", "--kill-child", f"--mount-proc={self.root}/proc"]
        return [*apart, *self.inside(*command)]

    def command_of(self, instruction):
        """The JSON list that ends an ENTRYPOINT, a CMD or a HEALTHCHECK."""
        arguments = self.declared[instruction]
        return json.loads(arguments[arguments.index("[") :])


def build(context, folder):
    """Return the last stage of the Dockerfile in `context`. An instruction that is not known here fails the test."""
    stages = {}
    for instruction, arguments in _instructions(context / "Dockerfile"):
        match instruction, shlex.split(arguments):
            case "FROM", [image, *alias]:
                stage = Stage(_unpack(image, folder / f"stage-{len(stages)}"))
                stages[alias[-1] if alias else len(stages)] = stage
            case "COPY", [".", target]:
                _copy_context(context, stage.root / target.lstrip("/"))
            case "COPY", [origin, source, target] if origin.startswith("--from="):
                earlier = stages[origin.removeprefix("--from=")]
                _call("cp", "-aT", earlier.root / source.lstrip("/"), stage.root / target.lstrip("/"))
            case "RUN", _:
                _call(*stage.as_container(*_network_variables(), "sh", "-c", arguments))
            case "ENV", pairs:
                stage.environ |= dict(Template(pair).substitute(stage.environ).split("=", 1) for pair in pairs)
            case "USER", [name]:
                stage.user = name
            case "VOLUME" | "EXPOSE" | "HEALTHCHECK" | "ENTRYPOINT" | "CMD", _:
                stage.declared[instruction] = arguments
            case _:
                raise AssertionError(f"{__file__} cannot carry out: {instruction} {arguments}")
    return stage


def _instructions(dockerfile):
    lines = [line for line in dockerfile.read_text().splitlines() if line.strip() and not line.lstrip().startswith("#")]
    return [line.split(None, 1) for line in "\n".join(lines).replace("\\\n", "").splitlines()]


def _unpack(image, root):
    base = _CACHE / f"debian-{_DEBIAN_OF[image]}.tar"
    if not base.exists():
        _CACHE.mkdir(exist_ok=True)
        unfinished = root.with_suffix(".tar")
        options = ["--variant=apt", f"--include={_PACKAGES}", "--dpkgopt=force-unsafe-io"]
        _call(program("mmdebstrap"), *options, _DEBIAN_OF[image], unfinished)
        Path(shutil.move(unfinished, base.with_suffix(".part"))).rename(base)
    root.mkdir()
    _call("tar", "--extract", "--numeric-owner", "--file", base, "--directory", root)
    policy = root / "usr/sbin/policy-rc.d"  # as in Docker's images, a package must not start its server
    policy.write_text("#!/bin/sh\nexit 101\n")
    policy.chmod(0o755)
    for name in _NETWORK_FILES:
        if Path("/", name).exists():
            (root / name).unlink(missing_ok=True)
            shutil.copy(Path("/", name), root / name)
    return root


def _copy_context(context, target):
    """Copy all but what `.dockerignore` names."""
    patterns = (context / ".dockerignore").read_text().split()

    def ignored(folder, names):
        here = [one.removeprefix("**/") for one in patterns if one.startswith("**/") or Path(folder) == context]
        return shutil.ignore_patterns(*here)(folder, names)

    shutil.copytree(context, target, symlinks=True, ignore=ignored)


def _network_variables():
    return [
        f"{name}={value}" for name, value in os.environ.items() if name.startswith("PIP_") or "proxy" in name.lower()
    ]


def _call(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
