"""Gives the manifests to a real API server, and runs the DaemonSet's pod in the real image.

This stands in for the kubelet: it runs the pod's arguments, on loopback, with its volumes and its
service account's token.

Usage, as root: python3 deploy/tests/kubernetes.py DIR, where deploy/package has filled DIR/target/package
"""

from __future__ import annotations

import os
import signal
import socket
import sys
import tempfile
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from cluster import Cluster, free_port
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

MANIFEST = DEPLOY / "kubernetes/daemonset.yaml"
ACCOUNT = "system:serviceaccount:flintwire:flintwire-shuffle"
SHORT_RETENTION = "--conf=spark.flintwire.shuffle.retention=1s"
UNANSWERED = "cannot tell which applications have ended"


class Node:
    def __init__(self, cluster: Cluster, pod: dict[str, Any], context: str) -> None:
        self.cluster, self.work, self.container = (
            cluster,
            cluster.work,
            pod["spec"]["containers"][0],
        )
        self.port, self.http_port = free_port(), free_port()
        self.buildah = [
            "buildah",
            f"--root={self.work}/images",
            f"--runroot={self.work}/run",
            "--storage-driver=vfs",
        ]
        self.blocks: dict[str, Path] = {}
        image = self.container["image"]
        run(
            *self.buildah,
            "build",
            "--isolation=chroot",
            "--pull-never",
            f"--file={DEPLOY}/Dockerfile",
            f"--tag={image}",
            context,
        )

        account = self.work / "account"
        account.mkdir()
        (account / "ca.crt").write_text(cluster.certificate.read_text())
        (account / "namespace").write_text("flintwire")
        (account / "token").write_text(
            cluster.kubectl(
                "create",
                "token",
                pod["spec"]["serviceAccountName"],
                "--namespace=flintwire",
            )
        )
        self.options = [
            "--isolation=chroot",
            "--env=KUBERNETES_SERVICE_HOST=127.0.0.1",
            f"--env=KUBERNETES_SERVICE_PORT={cluster.port}",
        ]
        for mount in self.container["volumeMounts"]:
            source = (
                account
                if "serviceaccount" in mount["mountPath"]
                else self.work / mount["name"]
            )
            run("install", "-d", "--owner=185", source)
            self.options.append(f"--volume={source}:{mount['mountPath']}")

    def in_image(self, *args: str) -> list[str]:
        container = run(*self.buildah, "from", "--pull-never", self.container["image"])
        return [
            *self.buildah,
            "run",
            *self.options,
            container,
            "--",
            "flintwire",
            *args,
        ]

    def args(self, *more: str) -> list[str]:
        ours = [
            f"--listen=127.0.0.1:{self.port}",
            f"--http=127.0.0.1:{self.http_port}",
            "--kubernetes-interval=200ms",
        ]
        return [
            *(arg for arg in self.container["args"] if "0.0.0.0" not in arg),
            *ours,
            *more,
        ]

    def start_pod(self, name: str, *more: str) -> int:
        """Gives the id of the service's process."""
        others = self.processes()
        buildah = self.cluster.spawn(name, *self.in_image(*self.args(*more)))
        self.cluster.stack.callback(self.kill_pods)
        wait_until(
            f"the pod {name} starts",
            lambda: "health and metrics" in self.log(name)
            or buildah.poll() is not None,
        )
        (pid,) = self.processes() - others
        return pid

    def processes(self) -> set[int]:
        """Those that have this node's port among their arguments."""
        pattern = f"^[^ ]*flintwire .*--listen=127.0.0.1:{self.port} "
        return set(
            map(int, run("sh", "-c", 'pgrep --full "$0" || true', pattern).split())
        )

    def kill_pods(self) -> None:
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def log(self, name: str) -> str:
        return (self.work / f"{name}.log").read_text()

    def add(self, app_id: str) -> None:
        folder = f"blockmgr-{len(self.blocks)}"
        self.blocks[app_id] = write_block(self.work / "local" / folder)
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(registration(app_id, f"/mnt/spark/{folder}"))
            check(
                f"{app_id!r} registers",
                is_success(connection.recv(9, socket.MSG_WAITALL)),
            )

    def kept(self) -> set[str]:
        return {app_id for app_id, block in self.blocks.items() if block.exists()}

    def wait_for_failed_polls(self, name: str) -> None:
        # The log sums up what comes after ten. These span two retention times.
        wait_until(
            "the service warns that it has no answer",
            lambda: self.log(name).count(UNANSWERED) >= 10,
        )


def apply_manifests(cluster: Cluster) -> dict[str, Any]:
    cluster.kubectl(
        "apply", "--validate=strict", "--warnings-as-errors", "-f", MANIFEST
    )
    taint = {"key": "dedicated", "value": "spark", "effect": "NoSchedule"}
    cluster.create(
        "Node", "tainted", {"kubernetes.io/os": "linux"}, {"taints": [taint]}
    )
    wait_until("a tainted node gets a pod", cluster.service_pods)
    (pod,) = cluster.service_pods()
    check("the pod has a node's priority", pod["spec"]["priority"] > 2_000_000_000)
    cluster.kubectl(
        "create",
        "--dry-run=server",
        "-f-",
        stdin=(DEPLOY / "kubernetes/executor-template.yaml")
        .read_text()
        .replace("      volumeMounts:", "      image: spark\n      volumeMounts:"),
    )
    for verb, kind in [
        ("list", "pods"),
        ("get", "pods"),
        ("delete", "pods"),
        ("list", "secrets"),
    ]:
        may = succeeds(
            *cluster.client,
            "auth",
            "can-i",
            verb,
            kind,
            "--all-namespaces",
            f"--as={ACCOUNT}",
        )
        check(
            f"the service may{'' if may else ' not'} {verb} {kind}",
            may == ((verb, kind) == ("list", "pods")),
        )

    ready = '{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}]}}'
    cluster.kubectl(
        "patch",
        "pod",
        pod["metadata"]["name"],
        "--namespace=flintwire",
        "--subresource=status",
        "--patch",
        ready,
    )
    cluster.kubectl(
        "rollout", "restart", "daemonset/flintwire-shuffle", "--namespace=flintwire"
    )
    wait_until(
        "a rollout starts the new pod beside the old one",
        lambda: len(cluster.service_pods()) == 2,
    )
    return pod


def clean_up_by_pods(cluster: Cluster, node: Node) -> None:
    """With the manifest's retention time, so only pods can end an application."""
    for app_id in ("live", "finishes", "goes", "lingers"):
        cluster.add_spark_pod(app_id, "driver", "Running")
    cluster.add_spark_pod("lingers", "executor", "Running")
    cluster.add_spark_pod("client", "executor", "Pending")
    for app_id in (
        "live",
        "goes",
        "lingers",
        "client",
        "podless",
        "no, (label)",
        "finishes",
    ):
        node.add(app_id)

    everything = node.kept()
    cluster.set_phase("lingers-driver", "Failed")
    cluster.set_phase("finishes-driver", "Succeeded")
    wait_until(
        "a driver's end deletes its blocks", lambda: "finishes" not in node.kept()
    )
    cluster.kubectl("delete", "pod", "goes-driver")
    wait_until(
        "a driver's deletion deletes its blocks", lambda: "goes" not in node.kept()
    )
    check("all others stay", node.kept() == everything - {"finishes", "goes"})


def upgrade_and_expire(node: Node, old: int) -> None:
    """The new pod's retention time has already passed for every application."""
    with socket.create_connection(("127.0.0.1", node.port)) as connection:
        node.start_pod("second", SHORT_RETENTION)
        os.kill(old, signal.SIGTERM)
        connection.sendall(registration("live", "/mnt/spark/blockmgr-0"))
        check(
            "a connection outlasts the upgrade",
            is_success(connection.recv(9, socket.MSG_WAITALL)),
        )
    wait_until("the old pod exits", lambda: old not in node.processes())
    wait_until(
        "retention deletes only what has no pod",
        lambda: node.kept() == {"live", "lingers", "client"},
    )


def outage(cluster: Cluster, node: Node) -> None:
    before = node.kept()
    cluster.api_server.kill()
    cluster.api_server.wait()
    node.wait_for_failed_polls("second")
    node.kill_pods()
    wait_until("the pod is killed", lambda: not node.processes())
    node.start_pod("third", SHORT_RETENTION)
    node.wait_for_failed_polls("third")
    check("without the API server, nothing is deleted", node.kept() == before)
    check(
        "--check warns of it",
        "warning: cannot list pods" in run(*node.in_image(*node.args("--check"))),
    )

    cluster.start_api_server()
    cluster.set_phase("lingers-executor", "Failed")
    wait_until(
        "with the API server back, clean-up goes on",
        lambda: node.kept() == {"live", "client"},
    )

    cluster.kubectl("delete", "clusterrolebinding", "flintwire-shuffle")
    node.start_pod("fourth", SHORT_RETENTION)
    node.wait_for_failed_polls("fourth")
    check(
        "without the right to list pods, nothing is deleted",
        "forbidden" in node.log("fourth") and node.kept() == {"live", "client"},
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as work, ExitStack() as stack:
        os.chmod(work, 0o755)
        try:
            cluster = Cluster(Path(work), stack)
            node = Node(cluster, apply_manifests(cluster), sys.argv[1])
            version = run(*node.in_image("--version")).split()[1]
            check(
                "the image's tag is the program's version",
                node.container["image"] == f"flintwire:{version}",
            )
            first = node.start_pod("first")
            check("it runs as user 185", Path(f"/proc/{first}").stat().st_uid == 185)
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            for probe in ("readinessProbe", "livenessProbe"):
                url = f"http://127.0.0.1:{node.http_port}{node.container[probe]['httpGet']['path']}"
                check(f"its {probe} passes", direct.open(url).status == 200)
            clean_up_by_pods(cluster, node)
            upgrade_and_expire(node, first)
            outage(cluster, node)
        except Exception:
            for log in sorted(Path(work).glob("*.log")):
                print(f"-- {log.name}", *log.read_text().splitlines()[-12:], sep="\n")
            raise


if __name__ == "__main__":
    main()
