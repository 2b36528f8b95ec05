"""A real control plane on loopback: etcd, the API server and the DaemonSet controller. No kubelet runs."""

from __future__ import annotations

import json
import secrets
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from common import run, succeeds, wait_until


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Cluster:
    def __init__(self, work: Path, stack: ExitStack) -> None:
        self.work, self.stack, self.port = work, stack, free_port()
        self.certificate = work / "certs/apiserver.crt"
        self.etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.spawn(
            "etcd",
            "etcd",
            f"--data-dir={work}/etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={self.etcd}",
            f"--advertise-client-urls={self.etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        token = secrets.token_hex()
        (work / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        run("openssl", "genrsa", "-out", work / "accounts.key", "2048")
        server = {
            "server": f"https://127.0.0.1:{self.port}",
            "certificate-authority": str(self.certificate),
        }
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [
                {"name": "test", "context": {"cluster": "test", "user": "test"}}
            ],
            "current-context": "test",
        }
        (work / "kubeconfig").write_text(json.dumps(config))
        self.client = [
            "kubectl",
            f"--kubeconfig={work}/kubeconfig",
            f"--cache-dir={work}/cache",
        ]
        self.start_api_server()
        self.spawn(
            "controllers",
            "kube-controller-manager",
            f"--kubeconfig={work}/kubeconfig",
            "--controllers=daemonset,serviceaccount",
            "--secure-port=0",
            "--leader-elect=false",
        )

    def start_api_server(self) -> None:
        self.api_server = self.spawn(
            "api-server",
            "kube-apiserver",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--service-account-issuer=test",
            f"--secure-port={self.port}",
            f"--etcd-servers={self.etcd}",
            f"--cert-dir={self.work}/certs",
            f"--token-auth-file={self.work}/tokens",
            f"--service-account-key-file={self.work}/accounts.key",
            f"--service-account-signing-key-file={self.work}/accounts.key",
        )
        wait_until(
            "the API server is ready",
            lambda: self.certificate.exists()
            and succeeds(*self.client, "get", "--raw=/readyz"),
        )

    def spawn(self, name: str, *words: str) -> subprocess.Popen[bytes]:
        """Starts a process that logs to NAME.log, and that is killed at the end."""
        with (self.work / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def kubectl(self, *words: str | Path, stdin: str = "") -> str:
        return run(*self.client, *words, stdin=stdin)

    def create(
        self, kind: str, name: str, labels: dict[str, str], spec: dict[str, Any]
    ) -> None:
        metadata = {"name": name, "labels": labels}
        self.kubectl(
            "create",
            "-f-",
            stdin=json.dumps(
                {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec}
            ),
        )

    def add_spark_pod(self, app_id: str, role: str, phase: str) -> None:
        labels = {"spark-app-selector": app_id, "spark-role": role}
        self.create(
            "Pod",
            f"{app_id}-{role}",
            labels,
            {"containers": [{"name": role, "image": "spark"}]},
        )
        self.set_phase(f"{app_id}-{role}", phase)

    def set_phase(self, pod: str, phase: str) -> None:
        self.kubectl(
            "patch",
            "pod",
            pod,
            "--subresource=status",
            "--patch",
            json.dumps({"status": {"phase": phase}}),
        )

    def service_pods(self) -> list[dict[str, Any]]:
        return list(
            json.loads(
                self.kubectl("get", "pods", "--namespace=flintwire", "--output=json")
            )["items"]
        )
