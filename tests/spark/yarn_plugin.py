#!/usr/bin/env python3
"""Tries the plug-in's care of its child under Hadoop's own NodeManager, with no Spark job."""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import subprocess
import zipfile
from pathlib import Path

from shuffle_job import CERTIFICATES, check, wait_until
from support import arguments
from yarn_cluster import (
    SERVICE,
    SHUFFLE_PORT,
    Cluster,
    NodeManager,
    empty_cluster,
    prepare,
    write_site,
)

SECRET = 'a "secret" \\ with é'
PASSWORD = "test-only"


def kill_child(node: NodeManager) -> None:
    starts = node.log().count("listening on")
    os.kill(node.child(), signal.SIGKILL)
    wait_until("a new child listens", lambda: node.log().count("listening on") > starts)


def program_of(node: NodeManager) -> Path:
    return Path(f"/proc/{node.child()}/exe").readlink()


def the_jar_is_java_8(cluster: Cluster) -> None:
    with zipfile.ZipFile(cluster.jar) as jar:
        classes = [name for name in jar.namelist() if name.endswith(".class")]
        versions = {jar.read(name)[6:8] for name in classes}
    check("the jar is Java 8 bytecode", versions == {b"\0\x34"})


def applications_are_relayed(cluster: Cluster) -> None:
    provider = f"localjceks://file{cluster.work}/passwords.jceks"
    site = {
        "hadoop.security.credential.provider.path": provider,
        "spark.ssl.rpc.enabled": "true",
        "spark.ssl.rpc.keyStore": str(CERTIFICATES / "node.jks"),
    }
    node = cluster.add_node(cluster.hosts[0], site)
    tool = node.command("org.apache.hadoop.security.alias.CredentialShell")
    tool += ["create", "spark.ssl.rpc.keyStorePassword", "-value", PASSWORD]
    subprocess.check_output([*tool, "-provider", provider])
    node.start()
    check("it has its key store's password from a provider", bool(node.metrics()))
    program = program_of(node)
    is_private = program.parent.stat().st_mode & 0o077 == 0
    check("the jar's program is unpacked", program.is_relative_to(node.stores))
    check("where no other user can reach it", is_private)
    for address in ["127.0.0.1", "::1"]:
        connect = f"exec 3<>/dev/tcp/{address}/{SHUFFLE_PORT}"
        status = subprocess.call([*node.host.inside, "bash", "-c", connect])
        check(f"it listens on {address}", status == 0)

    first = cluster.start_application(SECRET)
    own = [f"{node.dir}/disk{n}/usercache/dr.who/appcache/{first}" for n in (1, 2)]
    wait_until("an application is relayed", lambda: first in node.applications())
    check("it is confined", node.applications()[first]["confined_to"] == own)
    data = {"spark.yarn.shuffle.server.recovery.disabled": True, "secret": SECRET}
    unstored = cluster.start_application(json.dumps(data))
    kill_child(node)
    check("it hears of an unstored one", unstored in node.applications())
    cluster.start_application("{}")
    wait_until("a lack of a secret is logged", lambda: "has no secret" in node.log())

    os.kill(node.child(), signal.SIGSTOP)
    late = cluster.start_application(SECRET)
    cluster.stop_application(first)
    wait_until("a frozen child is killed", lambda: "it hung" in node.log())
    wait_until("and replaced", lambda: node.log().count("listening on") == 3)
    wait_until(
        "calls that it never answered reach the next",
        lambda: node.applications().keys() == {late, unstored},
    )

    process = Path(f"/proc/{node.child()}")
    shown = node.log() + "".join(
        (process / part).read_text() for part in ["cmdline", "environ"]
    )
    check("no secret is shown", "with é" not in shown and PASSWORD not in shown)

    os.kill(node.child(), signal.SIGSTOP)
    node.stop()
    check("the NodeManager stops although its child is frozen", not node.service_pid())
    check("it leaves a way back", "Wrote 1 rows" in node.log())
    secrets = node.stores / "sparkShuffleRecovery.ldb"
    for made in [secrets, node.stores / "flintwire"]:
        check(f"{made.name} is private", made.stat().st_mode & 0o077 == 0)

    damaged = node.stores / "registeredExecutors.ldb"
    damaged.mkdir()
    (damaged / "CURRENT").write_text("MANIFEST-000009\n")
    node.start()
    check("stored applications are recovered", late in node.applications())
    check("the way back is gone", not secrets.exists())
    check("a damaged store is named", f"{damaged} cannot be read" in node.log())
    node.stop()
    check("a stop ends the child", not node.service_pid())
    check("the damaged store is unchanged", os.listdir(damaged) == ["CURRENT"])
    slips_at_the_switch_lose_nothing(node, late)


def slips_at_the_switch_lose_nothing(node: NodeManager, app_id: str) -> None:
    """Without our state, the stopped node has only Spark's store of the secret."""
    shutil.rmtree(node.stores / "flintwire")
    shutil.rmtree(node.stores / "registeredExecutors.ldb")
    node.site["spark.authenticate"] = "false"
    node.site["spark.flintwire.yarn.unhealthyAfter"] = "120"
    node.site["spark.flintwire.yarn.bindhost"] = "127.0.0.1"
    node.start()
    check("a time with no unit is named", "unhealthyAfter must be" in node.log())
    check("a key's letter case is ignored", "listening on 127.0.0.1" in node.log())
    check("unused secrets are named", "spark.authenticate is off" in node.log())
    node.stop()

    node.site["spark.authenticate"] = "true"
    node.start()
    check("and are taken over later", "Took over" in node.log())
    check("the application has its own", node.applications()[app_id]["has_secret"])
    node.stop()


def state_is_temporary_without_recovery(cluster: Cluster) -> None:
    site = {
        "yarn.nodemanager.recovery.enabled": "false",
        "spark.yarn.shuffle.stopOnFailure": "false",
    }
    node = cluster.add_node(cluster.hosts[1], site)
    noexec = ["mount", "-t", "tmpfs", "-o", "noexec", "none", f"{node.dir}/disk1"]
    subprocess.check_call(noexec)
    (node.dir / "tmp").rmdir()
    node.launch()
    wait_until("a missing directory is logged", lambda: "NoSuchFile" in node.log())
    (node.dir / "tmp").mkdir(exist_ok=True)
    node.await_start()
    wait_until("once it is back, a child starts", lambda: "listening on" in node.log())
    in_disk2 = program_of(node).is_relative_to(node.dir / "disk2")
    check("from where programs may run", in_disk2)
    check("merging is off by default", "merge_open_partitions" not in node.metrics())
    subprocess.check_call(["mount", "-o", "remount,exec", f"{node.dir}/disk1"])

    app_id = cluster.start_application("kept-off-the-disk")
    kill_child(node)
    check("a new child has the secret", node.applications()[app_id]["has_secret"])
    [state] = node.dir.glob("tmp/flintwire-state-*")
    check("the temporary state is private", state.stat().st_mode & 0o077 == 0)
    store = (state / "executors.redb").read_bytes()
    check("it holds the application", app_id.encode() in store)
    check("but not its secret", b"kept-off-the-disk" not in store)
    node.kill()
    wait_until("a killed NodeManager's child ends", lambda: not node.service_pid())
    check("it has deleted that state", not state.exists())
    subprocess.check_call(["umount", "--lazy", f"{node.dir}/disk1"])


def a_bad_setting_stops_the_node_if_asked(cluster: Cluster) -> None:
    overlay = cluster.work / "overlay"
    overlay.mkdir()
    key = "spark.shuffle.service.index.cache.size"
    write_site(overlay / "spark-shuffle-site.xml", {key: "plenty"})
    site = {key: "1m", f"{SERVICE}.classpath": f"{cluster.jar}:{overlay}"}
    node = cluster.add_node(cluster.hosts[0], site)
    node.launch()
    check("stopOnFailure stops the NodeManager", node.process.wait() != 0)
    reason = re.search(f"is not listening: .*{key}", node.log())
    check("it names the setting of spark-shuffle-site.xml", bool(reason))
    pauses = re.findall(r"started again in (\d+) ms", node.log())
    check("the attempts backed off", pauses[:3] == ["100", "200", "400"])


def a_node_without_its_program_is_unhealthy(cluster: Cluster) -> None:
    program = cluster.work / "installed-later"
    site = {
        "spark.flintwire.yarn.program": str(program),
        "spark.flintwire.yarn.unhealthyAfter": "1s",
        "spark.yarn.shuffle.stopOnFailure": "false",
    }
    node = cluster.add_node(cluster.hosts[1], site)
    node.start()
    check("a missing program is logged", f'run program "{program}"' in node.log())
    wait_until("YARN finds the node unhealthy", lambda: node.state() == "UNHEALTHY")
    check("JMX says that the service is down", node.bean()["flintwireUp"] == 0)
    shutil.copy(cluster.program, f"{program}.partial")
    os.rename(f"{program}.partial", program)
    wait_until("once it is installed, the node runs", lambda: node.state() == "RUNNING")
    wait_until("JMX says that it is up", lambda: node.bean()["flintwireUp"] == 1)
    check("the setting has chosen the program", program_of(node) == program)


def main() -> None:
    args = arguments(__doc__)
    prepare(args.flintwire, args.spark)
    with empty_cluster(args.flintwire, args.spark) as cluster:
        the_jar_is_java_8(cluster)
        applications_are_relayed(cluster)
        state_is_temporary_without_recovery(cluster)
        a_bad_setting_stops_the_node_if_asked(cluster)
        a_node_without_its_program_is_unhealthy(cluster)
    print(f"PASSED on Spark {args.spark}")


if __name__ == "__main__":
    main()
