"""Installs what deploy/package has built, and has real systemd run it, all in namespaces of its own.

Usage, as root: python3 deploy/tests/packages.py PACKAGES_DIR
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from common import (
    DEPLOY,
    check,
    is_success,
    registration,
    run,
    succeeds,
    wait_until,
    write_block,
)

UNIT = "flintwire-shuffle"
SETTINGS = f"etc/default/{UNIT}"
SPARK_CONF = "etc/spark/conf/spark-defaults.conf"
DROP_IN = f"etc/systemd/system/{UNIT}.service.d/test.conf"


class Host:
    """The namespaces in which `boot` runs systemd."""

    def __init__(self, pid: int) -> None:
        self.enter = [
            "nsenter",
            f"--target={pid}",
            "--all",
            "env",
            "-i",
            "PATH=/usr/local/bin:/usr/bin:/usr/sbin",
        ]
        self.root = Path(f"/proc/{pid}/root")

    def sh(self, script: str) -> str:
        return run(*self.enter, "sh", "-ec", script)

    def can(self, script: str) -> bool:
        return succeeds(*self.enter, "sh", "-ec", script)

    def write(self, path: str, text: str) -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def unit(self, key: str) -> str:
        return self.sh(f"systemctl show --value --property={key} {UNIT}")

    def register(self) -> None:
        send = "exec 3<>/dev/tcp/127.0.0.1/7337; cat >&3; head -c 9 <&3"
        frame = registration("app", "/mnt/disk1/app")
        check(
            "an executor registers",
            is_success(
                subprocess.check_output([*self.enter, "bash", "-c", send], input=frame)
            ),
        )

    def serves(self) -> bool:
        fetch = "flintwire fetch 127.0.0.1:7337 app 1 shuffle_0_0_0"
        return (
            self.sh(f"cd $(mktemp -d); {fetch} >/dev/null; cat shuffle_0_0_0")
            == "block"
        )


@contextmanager
def boot(packages: Path) -> Iterator[Host]:
    cgroups = run(
        "findmnt", "--noheadings", "--first-only", "--types=cgroup2", "--output=TARGET"
    )
    cgroup = Path(tempfile.mkdtemp(prefix="flintwire-test-", dir=cgroups))
    cgroup.chmod(0o755)
    with tempfile.TemporaryDirectory() as root:
        unshare = subprocess.Popen([DEPLOY / "tests/boot", root, cgroup, packages])
        try:
            init = cgroup / "init.scope/cgroup.procs"
            wait_until(
                "systemd starts", lambda: unshare.poll() is not None or init.exists()
            )
            host = Host(int(run("pgrep", f"--parent={unshare.pid}")))
            wait_until(
                "systemd has booted", lambda: host.can("systemctl is-system-running")
            )
            yield host
        finally:
            unshare.kill()
            unshare.wait()
            events = cgroup / "cgroup.events"
            wait_until(
                "nothing is left running", lambda: "populated 0" in events.read_text()
            )
            for folder, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(folder)


def configure(host: Host) -> None:
    host.write(SPARK_CONF, "spark.flintwire.shuffle.drainIdleTime 1s\n")
    host.write(DROP_IN, "[Service]\nStandardOutput=append:/var/log/flintwire\n")
    host.sh(
        f"sed -i 's|^#SPARK_LOCAL_DIRS=.*|SPARK_LOCAL_DIRS=/mnt/disk1|' /{SETTINGS}"
    )
    host.sh("install -d -o spark /mnt/disk1; systemctl daemon-reload")
    write_block(host.root / "mnt/disk1/app")


def start(host: Host) -> None:
    check("installing starts nothing", host.unit("ActiveState") == "inactive")
    configure(host)
    host.sh(f"systemctl enable --now {UNIT}")
    host.register()
    check("it serves a block", host.serves())
    status = host.sh(f"cat /proc/{host.unit('MainPID')}/status")
    check(
        "it runs as spark, with a filter on its calls",
        "Uid:\t185" in status and "Seccomp:\t2" in status,
    )


def upgrade(host: Host, command: str) -> None:
    old, restarts = host.unit("MainPID"), host.unit("NRestarts")
    host.sh(command)
    new = host.unit("MainPID")
    check(f"`{command}` gives the unit a new process", new not in (old, "0"))
    wait_until("the old process exits", lambda: not host.can(f"test -e /proc/{old}"))
    state = [host.unit(key) for key in ("ActiveState", "MainPID", "NRestarts")]
    check("the unit has stayed active", state == ["active", new, restarts])
    check("the new process serves the block", host.serves())


def restart(host: Host) -> None:
    old = host.unit("MainPID")
    host.sh(f"kill -9 {old}")
    wait_until(
        "systemd restarts a killed successor",
        lambda: host.unit("MainPID") not in (old, "0")
        and host.unit("SubState") == "running",
    )
    check("it serves the block after the kill", host.serves())
    host.sh(f"systemctl restart {UNIT}")
    check("it serves the block after `systemctl restart`", host.serves())


def refuse_faults(host: Host) -> None:
    def fails_for_good(fault: str) -> None:
        check(
            f"with {fault}, a restart fails", not host.can(f"systemctl restart {UNIT}")
        )
        check(
            "the unit has failed, and is not started again",
            host.unit("SubState") == "failed",
        )

    old, key = host.unit("MainPID"), "spark.shuffle.service.index.cache.size"
    host.sh(
        "cp /usr/bin/flintwire /tmp/good; install /usr/bin/false /usr/bin/flintwire"
    )
    check(
        "with a broken program, a reload fails",
        not host.can(f"systemctl reload {UNIT}"),
    )
    host.sh("install /tmp/good /usr/bin/flintwire")
    host.write(SPARK_CONF, f"{key} much\n")
    check("with a bad value, a reload fails", not host.can(f"systemctl reload {UNIT}"))
    check("the log names the key", key in host.sh("cat /var/log/flintwire"))
    check("the old process serves on", host.unit("MainPID") == old and host.serves())
    fails_for_good("a bad value")
    check(
        "`systemctl status` names the key",
        key in host.sh(f"systemctl status {UNIT} || true"),
    )
    host.write(SPARK_CONF, "")

    host.sh(f"cp /{SETTINGS} /tmp/good; sed -i s/--listen/--lisen/ /{SETTINGS}")
    fails_for_good("a misspelt argument")
    check("the log names the argument", "--lisen" in host.sh("cat /var/log/flintwire"))
    host.sh(
        f"cp /tmp/good /{SETTINGS}; echo User=nobody-here >>/{DROP_IN}; systemctl daemon-reload"
    )
    fails_for_good("an unknown user")
    host.sh(
        f"sed -i /User=/d /{DROP_IN}; systemctl daemon-reload; systemctl start {UNIT}"
    )
    check("once mended, it serves the block", host.serves())


def has_manual(host: Host, prefix: str) -> None:
    files = [
        "man/man1/flintwire.1.gz",
        "bash-completion/completions/flintwire",
        "zsh/*/_flintwire",
        "fish/*/flintwire.fish",
    ]
    check(
        "the man page and the completions are there",
        all(host.can(f"test -s {prefix}/share/{file}") for file in files),
    )


def remove(host: Host, command: str) -> None:
    host.sh(command)
    check(f"`{command}` stops the service", not host.can("pgrep -x flintwire"))
    check("the state stays", host.sh("ls /var/lib/flintwire"))


def deb(host: Host) -> None:
    install = "dpkg --install /packages/*.deb"
    host.sh(install)
    has_manual(host, "/usr")
    start(host)
    print(host.sh(f"systemd-analyze security {UNIT} | tail -1"))
    upgrade(host, f"systemctl reload {UNIT}")
    upgrade(host, install)
    restart(host)
    refuse_faults(host)
    remove(host, "dpkg --remove flintwire")


def rpm(host: Host) -> None:
    # This root's libraries are not in rpm's database.
    install = "rpm --upgrade --replacepkgs --nodeps /packages/*.rpm"
    host.sh(install)
    has_manual(host, "/usr")
    start(host)
    upgrade(host, install)
    remove(host, "rpm --erase flintwire")


def tarball(host: Host) -> None:
    unpack = "tar -xzf /packages/*.tar.gz -C /usr/local --strip-components=1"
    host.sh(
        f"{unpack}; install -Dm644 /usr/local/share/doc/flintwire/{UNIT} /{SETTINGS}"
    )
    has_manual(host, "/usr/local")
    start(host)
    upgrade(host, f"{unpack}; systemctl reload {UNIT}")


def main() -> None:
    for test in (deb, rpm, tarball):
        print(f"-- {test.__name__}", flush=True)
        with boot(Path(sys.argv[1]).resolve()) as host:
            try:
                test(host)
            except Exception:
                print(
                    host.sh(
                        f"set +e; systemctl status {UNIT}; cat /var/log/flintwire; true"
                    )
                )
                raise


if __name__ == "__main__":
    main()
