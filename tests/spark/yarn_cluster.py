"""A stand-in for a YARN cluster on loopback addresses, whose NodeManagers load the real plug-in.

with yarn_cluster(program, "4.3.0", yarn_site) as cluster:
    with start_spark(cluster.settings | more) as spark: ...
"""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from shuffle_job import HERE, SETTINGS, install_spark
from support import name_hosts, read_metrics

HOSTS = ["127.0.0.1", "127.0.0.2"]
SERVICE = "yarn.nodemanager.aux-services.spark_shuffle"


class Daemon:
    """A stand-in of java/Yarn*.java, which leads a process group with all that it starts."""

    def __init__(
        self, work: Path, log: Path, args: list[str], running: ExitStack
    ) -> None:
        classes = f"{work}/classes:{work}/home/jars/*"
        logging = f"-Dlog4j2.configurationFile={HERE}/log4j2.properties"
        with log.open("a") as errors:
            self.process = subprocess.Popen(
                ["java", "-cp", classes, logging, *args],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,
            )
        running.callback(self.kill_group)

    def ask(self, line: str | None = None) -> str:
        assert self.process.stdin and self.process.stdout
        if line:
            print(line, file=self.process.stdin, flush=True)
        return self.process.stdout.readline() or sys.exit("FAILED: a stand-in died")

    def kill_group(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class NodeManager:
    """One node. Its files are below `dir`: disk1, disk2, recovery, logs, nodemanager.log."""

    def __init__(
        self, dir: Path, host: str, site: dict[str, str], running: ExitStack
    ) -> None:
        self.dir, self.host, self.running = dir, host, running
        for part in ["disk1", "disk2", "tmp"]:
            (dir / part).mkdir(parents=True)
        self.address, self.http = f"{host}:{free_port()}", f"{host}:{free_port()}"
        own = {
            "yarn.nodemanager.hostname": host,
            "yarn.nodemanager.address": self.address,
            "yarn.nodemanager.local-dirs": f"{self.dir}/disk1, file://{self.dir}/disk2",
            "yarn.nodemanager.log-dirs": f"{self.dir}/logs",
            "yarn.nodemanager.recovery.enabled": "true",
            "yarn.nodemanager.recovery.dir": f"{self.dir}/recovery",
            "spark.flintwire.yarn.bindHost": "${yarn.nodemanager.hostname}",
            "spark.flintwire.yarn.http": self.http,
        }
        write_site(self.dir / "yarn-site.xml", own | site)

    def start(self) -> None:
        self.launch()
        self.daemon.ask()

    def launch(self) -> None:
        """Does not wait for the NodeManager to listen."""
        args = [f"-Djava.io.tmpdir={self.dir}/tmp", "YarnNodeManager"]
        args.append(f"{self.dir}/yarn-site.xml")
        log = self.dir / "nodemanager.log"
        self.daemon = Daemon(self.dir.parent, log, args, self.running)

    def stop(self) -> int:
        """Stops the NodeManager and its services in good order, and gives its exit status."""
        self.daemon.process.communicate()
        return self.daemon.process.returncode

    def kill(self) -> None:
        """Kills the NodeManager alone: its containers and the service are not told."""
        self.daemon.process.kill()
        self.daemon.process.wait()

    def start_application(self, app_id: str, service_data: str) -> None:
        self.daemon.ask(f"start {app_id} {service_data}")

    def stop_application(self, app_id: str) -> None:
        self.daemon.ask(f"stop {app_id}")

    def service_pid(self) -> int | None:
        """The plug-in's child, known by its state directory."""
        for command in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                if f"--state-dir={self.dir}/".encode() in command.read_bytes():
                    return int(command.parent.name)
        return None

    def child(self) -> int:
        return self.service_pid() or sys.exit("FAILED: the plug-in has no child")

    def applications(self) -> dict[str, dict[str, Any]]:
        """What the running child knows."""
        words = Path(f"/proc/{self.child()}/cmdline").read_text().split("\0")
        state = next(word for word in words if word.startswith("--state-dir="))
        command = [words[0], "shuffle-apps", "list", "--json", state]
        listed = map(json.loads, subprocess.check_output(command).splitlines())
        return {each["app_id"]: each for each in listed}

    def metrics(self) -> dict[str, float]:
        return read_metrics(self.http)

    def log(self) -> str:
        return (self.dir / "nodemanager.log").read_text()

    def container_logs(self) -> str:
        logs = self.dir.glob("logs/*/std*")
        return "".join(log.read_text(errors="replace") for log in logs)


class Cluster:
    """It starts with no node. Applications need `start_resource_manager` and `settings`."""

    def __init__(self, work: Path, program: str, running: ExitStack) -> None:
        self.work, self.running = work, running
        self.nodes: list[NodeManager] = []
        self.shuffle_port = free_port()
        self.site = {
            "yarn.nodemanager.aux-services": "spark_shuffle",
            f"{SERVICE}.class": "flintwire.yarn.FlintwireShuffleService",
            f"{SERVICE}.classpath": f"{work}/flintwire-yarn.jar",
            "spark.flintwire.yarn.program": program,
            "spark.yarn.shuffle.stopOnFailure": "true",
            "spark.shuffle.service.port": str(self.shuffle_port),
            "spark.authenticate": "true",
        }
        # For an application with authentication on, and one executor on each of two nodes.
        self.settings = SETTINGS | {
            "spark.master": "yarn",
            "spark.authenticate": "true",
            "spark.driver.host": "127.0.0.1",
            "spark.executor.instances": str(len(HOSTS)),
            "spark.yarn.jars": f"local:{work}/home/jars/*",
            "spark.yarn.stagingDir": f"file://{work}/staging",
            "spark.yarn.report.interval": "200ms",
            "spark.sql.warehouse.dir": f"{work}/warehouse",
        }

    def add_node(self, host: str, site: dict[str, str]) -> NodeManager:
        """Makes a node, not yet started, with `site` added to its yarn-site.xml."""
        directory = self.work / f"node{len(self.nodes)}"
        self.nodes.append(NodeManager(directory, host, self.site | site, self.running))
        return self.nodes[-1]

    def start_resource_manager(self) -> None:
        work, addresses = self.work, [node.address for node in self.nodes]
        args = ["YarnResourceManager", f"{work}/masters/logs", *addresses]
        manager = Daemon(work, work / "resourcemanager.log", args, self.running)
        site = {
            "yarn.resourcemanager.address": f"127.0.0.1:{manager.ask().split()[1]}",
            "yarn.resourcemanager.scheduler.address": "127.0.0.1:${scheduler.port}",
            # Applications inherit the port.
            "spark.shuffle.service.port": str(self.shuffle_port),
        }
        (work / "conf").mkdir()
        write_site(work / "conf/yarn-site.xml", site)
        os.environ["HADOOP_CONF_DIR"] = str(work / "conf")


@contextmanager
def yarn_cluster(
    program: str, version: str, site: dict[str, str] | None = None
) -> Iterator[Cluster]:
    """Runs two nodes, with `site` added to their yarn-site.xml, and a ResourceManager."""
    with empty_cluster(program, version) as cluster:
        for host in HOSTS:
            cluster.add_node(host, site or {}).start()
        cluster.start_resource_manager()
        yield cluster


@contextmanager
def empty_cluster(program: str, version: str) -> Iterator[Cluster]:
    """Builds the plug-in and the stand-ins, and shows their logs on a failure."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory,
        ExitStack() as running,
    ):
        work = Path(directory)
        install_spark(version, work)
        name_hosts(work, HOSTS)
        # Each container takes its own node's name instead.
        del os.environ["SPARK_LOCAL_HOSTNAME"]
        build(work)
        try:
            yield Cluster(work, program, running)
        except BaseException:
            for log in [*work.glob("**/*manager.log"), *work.glob("*/logs/*/stderr")]:
                tail = log.read_text(errors="replace")[-5000:]
                print(f"--- {log}\n{tail}", file=sys.stderr)
            raise


def build(work: Path) -> None:
    jar = work / "flintwire-yarn.jar"
    subprocess.check_output([HERE.parents[1] / "yarn/build", jar])
    javac = ["javac", "-Xlint:all,-path,-classfile", "-Werror", "-proc:none"]
    javac += ["-cp", f"{work}/home/jars/*", "-d", f"{work}/classes"]
    subprocess.check_call([*javac, *HERE.glob("java/Yarn*.java")])


def write_site(path: Path, settings: dict[str, str]) -> None:
    properties = "".join(
        f"<property><name>{key}</name><value>{escape(value)}</value></property>\n"
        for key, value in settings.items()
    )
    path.write_text(f"<configuration>\n{properties}</configuration>\n")


def free_port() -> int:
    """A port that stays free on every host, even while its server is being restarted.

    It is bound without listening for as long as this program runs. So the kernel gives it to
    nobody else, but a server that sets SO_REUSEADDR, as all here do, can ask for it.
    """
    port = 0
    for host in HOSTS:
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((host, port))
        port = holder.getsockname()[1]
        holder.detach()
    return port
