"""Hosts that are network namespaces, joined by a bridge. This machine's network is not touched."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack

DRIVER, WORKERS = "198.51.100.1", ["198.51.100.2", "198.51.100.3"]
NAMES = {DRIVER: "driver", WORKERS[0]: "node1", WORKERS[1]: "node2"}


def move_to_own_network() -> None:
    """Starts this program again on the driver's host. All that it starts ends with it."""
    if os.environ.pop("FLINTWIRE_IN_OWN_NETWORK", None):
        ip("link add name switch type bridge")
        bring_up("switch", DRIVER)
        with tempfile.NamedTemporaryFile("w") as names:
            print(f"127.0.0.1 localhost {socket.gethostname()}", file=names)
            print(*map(" ".join, NAMES.items()), sep="\n", file=names, flush=True)
            os.chmod(names.name, 0o644)
            subprocess.check_call(["mount", "--bind", names.name, "/etc/hosts"])
        return
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    for tool in ["ip", "ss", "unshare", "nsenter", "setpriv"]:
        if not shutil.which(tool):
            sys.exit(f"FAILED: there is no `{tool}`: install iproute2 and util-linux")
    unshare = ["unshare", "--net", "--pid", "--kill-child", "--mount-proc"]
    unshare += ["--map-root-user"] if os.geteuid() else []
    if subprocess.call([*unshare, "ip", "link", "set", "lo", "up"]):
        sys.exit(
            "FAILED: this test lacks the privilege to make network namespaces. It needs "
            "root with CAP_SYS_ADMIN and CAP_NET_ADMIN, or user namespaces. To leave it out: "
            "`tests/spark/run --skip clusters`"
        )
    os.environ["FLINTWIRE_IN_OWN_NETWORK"] = "1"
    # The shell is the namespace's first process, which has to reap orphans.
    reaper = ["sh", "-c", '"$@"; exit $?', "sh"]
    os.execvp("unshare", [*unshare, *reaper, sys.executable, "-B", *sys.argv])


class Host:
    """A host whose link to the others is a veth pair. Prefix a command with `inside`."""

    def __init__(self, address: str, running: ExitStack) -> None:
        self.address, self.name = address, NAMES[address]
        self.link = f"to-{self.name}"
        holder = ["unshare", "--net", "sh", "-c", "echo; exec sleep infinity"]
        namespace = start(holder, running, announces=True).pid
        self.inside = ["nsenter", f"--net=/proc/{namespace}/ns/net"]
        ip(f"link add name {self.link} type veth peer name eth0 netns {namespace}")
        running.callback(ip, f"link delete {self.link}")
        ip(f"link set {self.link} master switch up")
        bring_up("eth0", address, self.inside)


def start(
    command: list[str], running: ExitStack, announces: bool = False
) -> subprocess.Popen[bytes]:
    child = subprocess.Popen(
        command, stdout=subprocess.PIPE if announces else sys.stderr
    )
    running.callback(child.wait)
    running.callback(child.terminate)
    if child.stdout and not child.stdout.readline():
        sys.exit(f"FAILED: {command} did not start")
    return child


def ip(command: str, inside: list[str] | None = None) -> None:
    subprocess.check_call([*(inside or []), "ip", *command.split()])


def bring_up(device: str, address: str, inside: list[str] | None = None) -> None:
    ip(f"address add {address}/24 dev {device}", inside)
    ip(f"link set {device} up", inside)
    ip("link set lo up", inside)
