#!/usr/bin/env python3
"""Tries the plug-in's care of its child in the NodeManager's stand-in, with no Spark job."""

from __future__ import annotations

import json
import os
import re
import signal
import zipfile
from pathlib import Path

from shuffle_job import check, wait_until
from support import arguments
from yarn_cluster import HOSTS, SERVICE, Cluster, NodeManager, empty_cluster, write_site

HOST = HOSTS[0]
SECRET = 'a "secret" \\ with é'
PASSWORD = "password-of-a-key-store"


def app(number: int) -> str:
    return f"application_1700000000000_{number:04}"


def kill_child(node: NodeManager) -> None:
    starts = node.log().count("listening on")
    os.kill(node.child(), signal.SIGKILL)
    wait_until("a new child listens", lambda: node.log().count("listening on") > starts)


def the_jar_is_java_8(cluster: Cluster) -> None:
    with zipfile.ZipFile(cluster.work / "flintwire-yarn.jar") as jar:
        classes = [name for name in jar.namelist() if name.endswith(".class")]
        versions = {jar.read(name)[6:8] for name in classes}
    check("the jar is Java 8 bytecode", versions == {b"\0\x34"})


def applications_are_relayed(cluster: Cluster) -> None:
    node = cluster.add_node(HOST, {"spark.ssl.rpc.keyStorePassword": PASSWORD})
    node.start()
    node.start_application(app(1), SECRET)
    wait_until("an application is relayed", lambda: app(1) in node.applications())
    own = [f"{node.dir}/disk{n}/usercache/spark/appcache/{app(1)}" for n in (1, 2)]
    check("it is confined", node.applications()[app(1)]["confined_to"] == own)

    unstored = {"spark.yarn.shuffle.server.recovery.disabled": True, "secret": SECRET}
    node.start_application(app(2), json.dumps(unstored))
    kill_child(node)
    wait_until("it hears of an unstored one", lambda: app(2) in node.applications())

    node.start_application(app(3), "")
    wait_until("a lack of a secret is logged", lambda: "has no secret" in node.log())

    # Were each call to wait for the child, these would outlast the test's patience.
    many = {app(number) for number in range(100, 400)}
    os.kill(node.child(), signal.SIGSTOP)
    for app_id in many:
        node.start_application(app_id, SECRET)
    node.stop_application(app(1))
    kill_child(node)
    wait_until(
        "calls that a frozen child never answered reach the next",
        lambda: node.applications().keys() == many | {app(2)},
    )

    process = Path(f"/proc/{node.child()}")
    shown = node.log() + "".join(
        (process / part).read_text() for part in ["cmdline", "environ"]
    )
    check("no secret is shown", "with é" not in shown and PASSWORD not in shown)

    os.kill(node.child(), signal.SIGSTOP)
    check("the NodeManager stops although its child is frozen", node.stop() == 0)
    wait_until("the child has ended", lambda: not node.service_pid())
    node.start()
    check("stored applications are recovered", node.applications().keys() == many)
    check("a stop ends the child", node.stop() == 0 and not node.service_pid())


def state_is_temporary_without_recovery(cluster: Cluster) -> None:
    node = cluster.add_node(HOST, {"yarn.nodemanager.recovery.enabled": "false"})
    node.start()
    node.start_application(app(1), "kept-off-the-disk")
    kill_child(node)
    [state] = node.dir.glob("tmp/flintwire-*")
    check("the temporary state is private", state.stat().st_mode & 0o077 == 0)
    store = (state / "executors.redb").read_bytes()
    check("it holds the application", app(1).encode() in store)
    check("but not its secret", b"kept-off-the-disk" not in store)
    node.kill()
    wait_until("a killed NodeManager's child ends", lambda: not node.service_pid())
    check("it has deleted that state", not state.exists())


def merging_follows_sparks_switch(cluster: Cluster) -> None:
    key = "spark.shuffle.push.server.mergedShuffleFileManagerImpl"
    merger = "org.apache.spark.network.shuffle.RemoteBlockPushResolver"
    for site in [{}, {key: merger}]:
        node = cluster.add_node(HOST, site)
        node.start()
        merges = "merge_open_partitions" in node.metrics()
        check(f"merging is {'on' if site else 'off by default'}", merges == bool(site))
        node.stop()


def a_bad_setting_stops_the_node_if_asked(cluster: Cluster) -> None:
    overlay = cluster.work / "overlay"
    overlay.mkdir()
    key = "spark.shuffle.service.index.cache.size"
    write_site(overlay / "spark-shuffle-site.xml", {key: "plenty"})
    classpath = f"{cluster.work}/flintwire-yarn.jar:{overlay}"
    node = cluster.add_node(HOST, {key: "1m", f"{SERVICE}.classpath": classpath})
    node.launch()
    check("stopOnFailure stops the NodeManager", node.stop() != 0)
    reason = re.search(f"is not listening: .*{key}", node.log())
    check("it names the setting of spark-shuffle-site.xml", bool(reason))
    pauses = re.findall(r"started again in (\d+) ms", node.log())
    check("the attempts backed off", pauses[:3] == ["100", "200", "400"])


def a_missing_program_is_awaited(cluster: Cluster) -> None:
    program = cluster.work / "installed-later"
    site = {
        "spark.flintwire.yarn.program": str(program),
        "spark.yarn.shuffle.stopOnFailure": "false",
    }
    node = cluster.add_node(HOST, site)
    node.start()
    check("a missing program is logged", f'run program "{program}"' in node.log())
    node.start_application(app(1), SECRET)
    program.symlink_to(cluster.site["spark.flintwire.yarn.program"])
    wait_until("once installed, it is started", lambda: "listening on" in node.log())
    wait_until("it hears of what it missed", lambda: app(1) in node.applications())
    node.stop()


def main() -> None:
    args = arguments(__doc__)
    with empty_cluster(args.flintwire, args.spark) as cluster:
        the_jar_is_java_8(cluster)
        applications_are_relayed(cluster)
        state_is_temporary_without_recovery(cluster)
        merging_follows_sparks_switch(cluster)
        a_bad_setting_stops_the_node_if_asked(cluster)
        a_missing_program_is_awaited(cluster)
    print(f"PASSED on Spark {args.spark}")


if __name__ == "__main__":
    main()
