"""Hadoop's own ResourceManager and NodeManagers, each a process, with a host for each node.

prepare(program, "4.3.0")
with yarn_cluster(program, "4.3.0", yarn_site) as cluster:
    with start_spark(cluster.settings | more) as spark: ...
"""

from __future__ import annotations

import base64
import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from hosts import DRIVER, NAMES, WORKERS, Host, move_to_own_network
from shuffle_job import HERE, QUICK_JVM, SETTINGS, install_spark, wait_until
from support import read_metrics

SERVICE = "yarn.nodemanager.aux-services.spark_shuffle"
PLUG_IN = "flintwire.yarn.FlintwireShuffleService"
SHUFFLE_PORT = 7337
RESOURCE_MANAGER = f"{NAMES[DRIVER]}:8088/ws/v1/cluster"
# For each Spark: the Hadoop that it runs on, and whether that runs on Java 8.
HADOOPS = {"4.3.0": ("3.4.2", False), "3.5.10": ("3.3.6", True)}

COMMON_SITE = {
    "yarn.resourcemanager.hostname": NAMES[DRIVER],
    "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": "200",
    "yarn.scheduler.minimum-allocation-mb": "128",
    "yarn.scheduler.capacity.root.queues": "default",
    "yarn.scheduler.capacity.root.default.capacity": "100",
    "yarn.scheduler.capacity.maximum-am-resource-percent": "1",
}
NODE_SITE = {
    "yarn.nodemanager.address": "${yarn.nodemanager.hostname}:8041",
    # Only nominal. An executor takes over half of it, so each node gets one.
    "yarn.nodemanager.resource.memory-mb": "12288",
    "yarn.nodemanager.pmem-check-enabled": "false",
    "yarn.nodemanager.vmem-check-enabled": "false",
    "yarn.nodemanager.container-monitor.enabled": "false",
    "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": "100",
    "yarn.nodemanager.env-whitelist": "JAVA_HOME,JAVA_TOOL_OPTIONS,PATH,LANG",
    "yarn.nodemanager.recovery.enabled": "true",
    "yarn.nodemanager.recovery.supervised": "true",
    "yarn.nodemanager.aux-services": "spark_shuffle",
    f"{SERVICE}.class": PLUG_IN,
    "spark.flintwire.yarn.http": "${yarn.nodemanager.hostname}:7338",
    "spark.yarn.shuffle.stopOnFailure": "true",
    "spark.authenticate": "true",
}
LOGGING = """
log4j.rootLogger=WARN, stderr
log4j.appender.stderr=org.apache.log4j.ConsoleAppender
log4j.appender.stderr.target=System.err
log4j.appender.stderr.layout=org.apache.log4j.PatternLayout
log4j.appender.stderr.layout.ConversionPattern=%d{HH:mm:ss.SSS} %p %c{1}: %m%n
log4j.logger.flintwire=INFO
log4j.logger.org.apache.spark.network.yarn=INFO
"""


class NodeManager:
    """One node. Its files are below `dir`: disk1, disk2, recovery, tmp, logs, nodemanager.log."""

    def __init__(self, cluster: Cluster, host: Host, site: dict[str, str]) -> None:
        self.cluster, self.host = cluster, host
        self.dir = cluster.work / f"node{len(cluster.nodes)}"
        for part in ["disk1", "disk2", "tmp"]:
            (self.dir / part).mkdir(parents=True)
        own = {
            "yarn.nodemanager.hostname": host.name,
            "yarn.nodemanager.local-dirs": f"{self.dir}/disk1, file://{self.dir}/disk2",
            "yarn.nodemanager.log-dirs": f"{self.dir}/logs",
            "yarn.nodemanager.recovery.dir": f"{self.dir}/recovery",
            f"{SERVICE}.classpath": str(cluster.jar),
        }
        self.site = NODE_SITE | own | site
        self.stores = self.dir / "recovery/nm-aux-services/spark_shuffle"
        self.prefix: list[str] = []

    def command(self, main: str, more_classes: str = "") -> list[str]:
        """A JVM with this node's settings as they are now."""
        java = self.cluster.java(self.dir / "conf", self.site, more_classes)
        tmp = f"-Djava.io.tmpdir={self.dir}/tmp"
        return [*self.host.inside, *self.prefix, *java, tmp, main]

    def launch(self) -> None:
        main = "org.apache.hadoop.yarn.server.nodemanager.NodeManager"
        self.process = daemon(self.command(main), self.dir / "nodemanager.log")

    def await_start(self) -> None:
        def is_up() -> bool:
            if self.process.poll() is not None:
                sys.exit("FAILED: a NodeManager has exited")
            return bool(fetch_json(f"{self.host.name}:8042/ws/v1/node/info"))

        wait_until(f"{self.host.name} is up", is_up)

    def start(self) -> None:
        self.launch()
        self.await_start()

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def kill(self) -> None:
        """Kills the NodeManager alone: its containers and the service are not told."""
        self.process.kill()
        self.process.wait()

    def state(self) -> str:
        """What the ResourceManager thinks of it."""
        url = f"{RESOURCE_MANAGER}/nodes/{self.host.name}:8041"
        return str(fetch_json(url).get("node", {}).get("state"))

    def bean(self, name: str = "sparkShuffleService") -> dict[str, Any]:
        query = f"qry=Hadoop:service=NodeManager,name={name}"
        beans = fetch_json(f"{self.host.name}:8042/jmx?{query}").get("beans")
        return dict(beans[0]) if beans else {}

    def service_pid(self) -> int | None:
        """The plug-in's child, known by its state directory."""
        found = processes_with(f"--verbose\0--state-dir={self.dir}/")
        return found[0] if found else None

    def child(self) -> int:
        return self.service_pid() or sys.exit("FAILED: the plug-in has no child")

    def applications(self) -> dict[str, dict[str, Any]]:
        """What the running child knows."""
        words = Path(f"/proc/{self.child()}/cmdline").read_text().split("\0")
        state = next(word for word in words if word.startswith("--state-dir="))
        command = [self.cluster.program, "shuffle-apps", "list", "--json", state]
        listed = map(json.loads, subprocess.check_output(command).splitlines())
        return {each["app_id"]: each for each in listed}

    def metrics(self) -> dict[str, float]:
        return read_metrics(f"{self.host.name}:7338")

    def log(self) -> str:
        return (self.dir / "nodemanager.log").read_text(errors="replace")

    def container_logs(self) -> str:
        logs = self.dir.glob("logs/*/*/std*")
        return "".join(log.read_text(errors="replace") for log in logs)


class Cluster:
    """A ResourceManager, and two hosts with no NodeManager yet."""

    def __init__(
        self, work: Path, program: str, version: str, running: ExitStack
    ) -> None:
        self.work, self.program, self.running = work, program, running
        self.nodes: list[NodeManager] = []
        self.hosts = [Host(address, running) for address in WORKERS]
        hadoop, is_on_java_8 = HADOOPS[version]
        self.hadoop = output_of(HERE / "fetch-jars", "hadoop", hadoop)
        self.jvm = ["java", "--add-opens=java.base/java.lang=ALL-UNNAMED"]
        if is_on_java_8:
            self.jvm = [output_of(HERE / "fetch-java-8") + "/bin/java"]

        main = "org.apache.hadoop.yarn.server.resourcemanager.ResourceManager"
        daemon([*self.java(work / "conf", {}), main], work / "resourcemanager.log")
        os.environ["HADOOP_CONF_DIR"] = f"{work}/conf"
        self.jar = shutil.copy(os.environ["FLINTWIRE_TEST_JAR"], work)
        wait_until("YARN is up", lambda: bool(fetch_json(f"{RESOURCE_MANAGER}/info")))
        # For an application with authentication on, and one executor on each of two nodes.
        self.settings = SETTINGS | {
            "spark.master": "yarn",
            "spark.authenticate": "true",
            "spark.driver.host": NAMES[DRIVER],
            "spark.executor.instances": str(len(WORKERS)),
            "spark.executor.memoryOverhead": "6656m",
            "spark.yarn.jars": f"local:{work}/home/jars/*",
            "spark.yarn.stagingDir": f"file://{work}/staging",
            "spark.yarn.report.interval": "200ms",
            "spark.sql.warehouse.dir": f"{work}/warehouse",
        }

    def java(self, conf: Path, site: dict[str, str], classes: str = "") -> list[str]:
        conf.mkdir(exist_ok=True)
        write_site(conf / "yarn-site.xml", COMMON_SITE | site)
        (conf / "log4j.properties").write_text(LOGGING)
        return [*self.jvm, "-Xmx512m", "-cp", f"{conf}:{self.hadoop}/*:{classes}"]

    def add_node(self, host: Host, site: dict[str, str]) -> NodeManager:
        """Makes a node, not yet started, with `site` added to its yarn-site.xml."""
        self.nodes.append(NodeManager(self, host, site))
        return self.nodes[-1]

    def start_nodes(self) -> None:
        for node in self.nodes:
            node.launch()
        for node in self.nodes:
            node.await_start()

    def start_application(self, service_data: str) -> str:
        """Runs an application that is one idle container, and gives its id."""
        new = request_json(f"{RESOURCE_MANAGER}/apps/new-application", "POST", {})
        data = base64.b64encode(service_data.encode()).decode()
        container = {
            "commands": {"command": "touch started && exec sleep infinity"},
            "service-data": {"entry": [{"key": "spark_shuffle", "value": data}]},
        }
        application = {
            "application-id": new["application-id"],
            "am-container-spec": container,
            "max-app-attempts": 1,
            "resource": {"memory": 128, "vCores": 1},
        }
        request_json(f"{RESOURCE_MANAGER}/apps", "POST", application)
        app_id = str(new["application-id"])
        # A NodeManager that stops between making the directory and the launch fails the container.
        started = "/container_*/started"
        wait_until(f"{app_id} runs", lambda: self.has_dirs(app_id, started))
        return app_id

    def stop_application(self, app_id: str) -> None:
        url = f"{RESOURCE_MANAGER}/apps/{app_id}/state"
        request_json(url, "PUT", {"state": "KILLED"})
        wait_until(f"{app_id} has ended", lambda: not self.has_dirs(app_id))

    def has_dirs(self, app_id: str, below: str = "") -> bool:
        return any(self.work.glob(f"*/disk*/usercache/*/appcache/{app_id}{below}"))


@contextmanager
def yarn_cluster(
    program: str, version: str, site: dict[str, str] | None = None
) -> Iterator[Cluster]:
    """Runs two nodes, with `site` added to their yarn-site.xml."""
    with empty_cluster(program, version) as cluster:
        for host in cluster.hosts:
            cluster.add_node(host, site or {})
        cluster.start_nodes()
        yield cluster


@contextmanager
def empty_cluster(program: str, version: str) -> Iterator[Cluster]:
    """Shows the logs on a failure."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory,
        ExitStack() as running,
    ):
        work = Path(directory)
        work.chmod(0o755)
        install_spark(version, work)
        # Each container takes its own node's name instead.
        del os.environ["SPARK_LOCAL_HOSTNAME"], os.environ["SPARK_LOCAL_IP"]
        java_home = Path(shutil.which("java") or "").resolve().parents[1]
        os.environ.update(JAVA_HOME=str(java_home), JAVA_TOOL_OPTIONS=QUICK_JVM)
        try:
            yield Cluster(work, program, version, running)
        except BaseException:
            patterns = ["*manager.log", "*/*manager.log", "*/logs/*/*/std*"]
            for log in [log for pattern in patterns for log in work.glob(pattern)]:
                tail = log.read_text(errors="replace")[-4000:]
                print(f"--- {log}\n{tail}", file=sys.stderr)
            raise
        finally:
            # Containers outlive a NodeManager that has recovery on.
            for pid in processes_with(str(work)):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def download(version: str) -> None:
    """Fetches what a cluster for this Spark needs, besides Spark."""
    hadoop, is_on_java_8 = HADOOPS[version]
    output_of(HERE / "fetch-jars", "hadoop", hadoop)
    output_of(HERE / "fetch-jars", "spark-service", "3.5.5")
    if is_on_java_8:
        output_of(HERE / "fetch-java-8")


def prepare(program: str, version: str) -> None:
    """Downloads and builds while the network is still there, and then moves to a network of its own."""
    if "FLINTWIRE_TEST_JAR" not in os.environ:
        output_of(HERE / "fetch", version)
        download(version)
        jar = Path(program).with_name("flintwire-yarn.jar")
        sources = [Path(program), *HERE.parents[1].glob("yarn/src/**/*.java")]
        changed_at = max(source.stat().st_mtime for source in sources)
        os.environ.update(FLINTWIRE_PROGRAM=program, FLINTWIRE_TEST_JAR=str(jar))
        with open(program, "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not jar.exists() or jar.stat().st_mtime < changed_at:
                output_of(HERE.parents[1] / "yarn/build", jar)
    move_to_own_network()


def daemon(command: list[str], log: Path) -> subprocess.Popen[bytes]:
    with log.open("a") as file:
        return subprocess.Popen(command, stdout=file, stderr=file, umask=0o027)


def processes_with(text: str) -> list[int]:
    found = []
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if text.encode() in command.read_bytes():
                found.append(int(command.parent.name))
    return found


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


def request_json(url: str, method: str, body: object) -> dict[str, Any]:
    headers = {"Content-Type": "application/json", "Accept": "application/json"}
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"http://{url}", data, headers, method=method)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=60) as response:
        return dict(json.loads(response.read() or "{}"))


def fetch_json(url: str) -> dict[str, Any]:
    """Empty while the server is not there."""
    with suppress(OSError):
        return request_json(url, "GET", None)
    return {}


def write_site(path: Path, settings: dict[str, str]) -> None:
    properties = "".join(
        f"<property><name>{key}</name><value>{escape(value)}</value></property>\n"
        for key, value in settings.items()
    )
    path.write_text(f"<configuration>\n{properties}</configuration>\n")
