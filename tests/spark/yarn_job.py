#!/usr/bin/env python3
"""Runs two stock PySpark applications at once on Hadoop's own YARN, with authentication on.

Neither can read the other. Their shuffles survive the plug-in's child being killed during a fetch,
and a NodeManager being killed and restarted. Tasks and stages get one attempt.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

from shuffle_job import check, start_spark, wait_until
from support import PATIENT_FETCHES, Shuffle, arguments, tcp_queues
from yarn_cluster import SHUFFLE_PORT, Cluster, prepare, yarn_cluster

REFUSED = "Authentication failed"
SASL_ENCRYPTION = "spark.authenticate.enableSaslEncryption"


class Application:
    """A driver. A process can have only one, so each lives in a worker of its own."""

    def start(self, settings: dict[str, str], work: Path) -> str:
        self.spark = start_spark(settings | PATIENT_FETCHES)
        # These two outlast the application.
        self.gateway, self.own_secret = self.spark.sparkContext._gateway, self.secret()
        self.shuffle = Shuffle(self.spark.sparkContext, work)
        self.shuffle.read("at first")
        return str(self.spark.sparkContext.applicationId)

    def read(self, when: str) -> None:
        self.shuffle.read(when)

    def secret(self) -> str:
        hadoop = self.spark.sparkContext._jvm.org.apache.hadoop
        user = hadoop.security.UserGroupInformation.getCurrentUser()
        key = user.getCredentials().getSecretKey(hadoop.io.Text("sparkCookie"))
        return bytes(key).decode()

    def look_up(
        self, host: str, port: int, claimed_id: str, app_id: str, exec_id: str
    ) -> str:
        """Asks for an executor's directories with Spark's own client, and this driver's secret."""
        from py4j.protocol import Py4JJavaError

        gateway = self.gateway
        network = gateway.jvm.org.apache.spark.network
        conf = network.util.TransportConf(
            "shuffle", network.util.MapConfigProvider.EMPTY
        )
        secrets = network.sasl.ShuffleSecretManager()
        secrets.registerApp(claimed_id, self.own_secret)
        bootstrap = network.crypto.AuthClientBootstrap(conf, claimed_id, secrets)
        transport = network.TransportContext(conf, network.server.NoOpRpcHandler())
        factory = transport.createClientFactory([bootstrap])
        executors = gateway.new_array(gateway.jvm.String, 1)
        executors[0] = exec_id
        request = network.shuffle.protocol.GetLocalDirsForExecutors(app_id, executors)
        try:
            client = factory.createClient(host, port)
            client.sendRpcSync(request.toByteBuffer(), 120_000)
            return "answered"
        except Py4JJavaError as error:
            return str(error)
        finally:
            factory.close()

    def stop(self) -> None:
        self.spark.stop()


@cache
def application() -> Application:
    return Application()


def call(method: str, *args: object) -> object:
    return getattr(application(), method)(*args)


def run(cluster: Cluster, drivers: list[ProcessPoolExecutor]) -> None:
    node, port = cluster.nodes[0], SHUFFLE_PORT

    def on_both(method: str, *args: object) -> list[object]:
        calls = [driver.submit(call, method, *args) for driver in drivers]
        return [done.result() for done in calls]

    def start(driver: int, settings: dict[str, str]) -> str:
        settings = cluster.settings | settings
        return str(
            drivers[driver].submit(call, "start", settings, cluster.work).result()
        )

    # The first leaves each node room for one of the second's executors.
    second = {"spark.executor.memoryOverhead": "2560m", SASL_ENCRYPTION: "true"}
    apps = [start(0, {}), start(1, second)]
    check("the log recommends AES once", node.log().count("AES") == 1)
    for metrics in (each.metrics() for each in cluster.nodes):
        check("a node has an executor of each", metrics["registered_executors"] == 2)
        check("it served their blocks", metrics["blocks_total"] > 0)

    known = node.applications()

    def look_up(driver: int, claimed_id: str, app_id: str) -> str:
        request = (claimed_id, app_id, known[app_id]["executors"][0])
        asked = drivers[driver].submit(call, "look_up", node.host.name, port, *request)
        return str(asked.result())

    for driver, (own, other) in enumerate([apps, apps[::-1]]):
        check(f"{own} is answered", look_up(driver, own, own) == "answered")
        refusal = look_up(driver, own, other)
        check(f"it cannot ask about {other}", "not authorized" in refusal)
        refusal = look_up(driver, other, other)
        check("nor authenticate under that id", REFUSED in refusal)

    child = node.child()
    os.kill(child, signal.SIGSTOP)
    reading = drivers[0].submit(call, "read", "after the child was killed")
    wait_until(
        "a fetch has reached the frozen child",
        lambda: any(
            unread for unread, _ in tcp_queues(f"sport {port}", node.host.inside)
        ),
    )
    os.kill(child, signal.SIGKILL)
    reading.result()
    logs = cluster.nodes[1].container_logs()
    check("the fetch was retried", "Retrying fetch" in logs)

    node.kill()
    wait_until("a killed NodeManager's child exits", lambda: not node.service_pid())
    node.start()
    on_both("read", "after the NodeManager was restarted")
    check("the new child served blocks", node.metrics()["blocks_total"] > 0)

    drivers[0].submit(call, "stop").result()
    wait_until(
        "a stopped application is forgotten",
        lambda: node.metrics()["registered_executors"] == 1,
    )
    check("so is its secret", REFUSED in look_up(0, apps[0], apps[0]))
    drivers[1].submit(call, "read", "after the other application stopped").result()
    drivers[1].submit(call, "stop").result()


def main() -> None:
    args = arguments(__doc__)
    prepare(args.flintwire, args.spark)
    spawn = multiprocessing.get_context("spawn")
    with yarn_cluster(args.flintwire, args.spark) as cluster:
        try:
            run(cluster, [ProcessPoolExecutor(1, spawn) for _ in range(2)])
        finally:
            for driver in multiprocessing.active_children():
                driver.kill()
    print(f"PASSED on Spark {args.spark}")


if __name__ == "__main__":
    main()
