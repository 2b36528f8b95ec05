"""Runs a PySpark job under tcpdump, and uses `ping`, `ask`, `fetch` and `decode` on it.

Usage: program_job.py VERSION FLINTWIRE

tcpdump needs the right to capture: run as root, or give it CAP_NET_RAW. Its filter admits only
the ports that this script has reserved on 127.0.0.1.
"""

from __future__ import annotations

import json
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from shuffle_job import (
    SETTINGS,
    Service,
    check,
    install_spark,
    start_cluster,
    start_spark,
    wait_until,
)

MESSAGES = "org.apache.spark.deploy.DeployMessages$"
ANSWERS = {"RpcResponse", "RpcFailure", "ChunkFetchSuccess", "StreamResponse"}
VERSION, PROGRAM = sys.argv[1:]


def flintwire(*args: object) -> str:
    return subprocess.check_output([PROGRAM, *map(str, args)], text=True)


def reserve_port(running: ExitStack) -> int:
    """A JVM can still listen on it, but the system gives it to nobody else."""
    holder = running.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return int(holder.getsockname()[1])


def start_capture(path: Path, ports: list[int], running: ExitStack) -> None:
    ends = [
        f"({end} host 127.0.0.1 and tcp {end} port {port})"
        for port in ports
        for end in ["src", "dst"]
    ]
    command = ["tcpdump", "-i", "lo", "-B", "65536", "-U", "-w", "-", " or ".join(ends)]
    with path.open("wb") as out:
        tcpdump = subprocess.Popen(command, stdout=out, stderr=subprocess.PIPE)
    running.callback(tcpdump.wait)
    running.callback(tcpdump.terminate)
    greeting = tcpdump.stderr.readline().decode() if tcpdump.stderr else ""
    check(f"tcpdump captures ({greeting.strip()})", "listening on" in greeting)


def check_ping(kinds: dict[str, str]) -> None:
    for address, kind in kinds.items():
        said = flintwire("ping", address)
        check(said.strip(), kind in said and "no credentials needed" in said)


def check_fetch(ports: list[int], app: str, work: Path) -> None:
    stored = next(work.glob("disk*/**/shuffle_0_0_0.data")).read_bytes()
    blocks = [f"shuffle_0_0_{partition}" for partition in range(3)]
    for port in ports:
        saved = work / f"from-{port}"
        flintwire("fetch", f"127.0.0.1:{port}", app, 0, *blocks, "-o", saved)
        fetched = b"".join((saved / block).read_bytes() for block in blocks)
        check(
            f"fetch saves the {len(stored)} bytes that Spark stored", fetched == stored
        )


def check_ask(master: str, app: str) -> None:
    uri = master.replace("//", "//Master@")

    def state() -> Any:  # noqa: ANN401
        request = f"--object={MESSAGES}RequestMasterState"
        return json.loads(flintwire("ask", uri, request, "--format=plain"))

    running = state()
    check("ask names an enumeration", running["status"] == "ALIVE")
    command = running["activeApps"][0]["desc"]["command"]
    check("ask prints a sequence as an array", "--app-id" in command["arguments"][::2])
    check("and a map as an object", "SPARK_USER" in command["environment"].keys())

    request = {"@class": f"{MESSAGES}RequestDriverStatus", "driverId": "none"}
    reply = json.loads(flintwire("ask", uri, "--java", json.dumps(request)))
    check("ask sends a case class", reply["found"] is False)

    request = {"@class": f"{MESSAGES}UnregisterApplication", "appId": app}
    flintwire("ask", uri, "--one-way", "--java", json.dumps(request))
    check("ask sends one way", state()["completedApps"][0]["id"] == app)


def decode(capture: bytes) -> list[dict[str, Any]]:
    listing = subprocess.check_output([PROGRAM, "decode", "--json"], input=capture)
    return [json.loads(line) for line in listing.splitlines()]


def packet_offsets(capture: bytes) -> list[int]:
    offsets = [24]
    while offsets[-1] < len(capture):
        length = capture[offsets[-1] + 8 : offsets[-1] + 12]
        offsets.append(offsets[-1] + 16 + int.from_bytes(length, sys.byteorder))
    return offsets


def check_decode(path: Path, service: Service, added: bytes) -> None:
    capture = path.read_bytes()
    lines = decode(capture)
    print(Counter(line["type"] for line in lines), flush=True)
    times = [line["time"] for line in lines]
    check("decode lists in time order", times == sorted(times))
    notes = [line for line in lines if line["type"] == "Note"]
    check(f"it reads every byte {notes}", not notes)
    meant = {"content", "block"}
    unread = [line for line in lines if line.get("body") and not meant & line.keys()]
    check(
        "it reads every RPC", {line["type"] for line in unread} <= {"ChunkFetchSuccess"}
    )
    answers = [line for line in lines if line["type"] in ANSWERS]
    check("every answer has a latency", all("latency_us" in line for line in answers))
    check(
        "the added file is whole", added.hex() in (line.get("data") for line in lines)
    )

    source = f"127.0.0.1:{service.port}"
    served = [
        len(line["body"] if line["type"] == "ChunkFetchSuccess" else line["data"]) // 2
        for line in lines
        if line["from"] == source
        and line["type"] in {"ChunkFetchSuccess", "StreamResponse"}
    ]
    metrics = service.metrics()
    counted = (metrics["blocks_total"], metrics["block_bytes_total"])
    check(f"it shows the service's {counted}", (len(served), sum(served)) == counted)

    text = flintwire("decode", path)
    check("text lines are short", max(map(len, text.splitlines())) <= 120)
    for name in [
        "RegisterExecutor(",
        "LaunchTask(",
        "FetchShuffleBlocks(",
        "UpdateBlockInfo(",
    ]:
        check(f"they name {name})", name in text)

    def frames(listed: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [line | {"latency_us": 0} for line in listed if line["type"] != "Note"]

    offsets, whole = packet_offsets(capture), frames(lines)
    for start in offsets[1 : -1 : len(offsets) // 10]:
        late = frames(decode(capture[:24] + capture[start:]))
        after = [line for line in whole if late and line["time"] > late[0]["time"]]
        missed = [line for line in after if line not in late]
        is_right = all(line in whole for line in late) and len(missed) <= 2
        check(
            f"starting at byte {start} gives {len(late)} of the same frames", is_right
        )


def main(work: Path, running: ExitStack) -> None:
    install_spark(VERSION, work)
    service = running.enter_context(closing(Service(PROGRAM, work, {})))
    roots = ",".join(map(str, service.roots))
    master = start_cluster(work, roots, running)
    driver, driver_blocks, executor = (reserve_port(running) for _ in range(3))
    capture = work / "job.pcap"
    start_capture(capture, [driver, driver_blocks, executor, service.port], running)

    added = work / "added"
    added.write_bytes(bytes(range(256)) * 8192)
    placement = {
        "spark.master": master,
        "spark.cores.max": "1",
        "spark.files": str(added),
        "spark.local.dir": roots,
        "spark.sql.warehouse.dir": f"{work}/warehouse",
        "spark.port.maxRetries": "0",
        "spark.driver.port": str(driver),
        "spark.driver.blockManager.port": str(driver_blocks),
        "spark.blockManager.port": str(executor),
        "spark.shuffle.service.port": str(service.port),
    }
    with start_spark(SETTINGS | placement) as spark:
        context = spark.sparkContext
        rows = context.parallelize(range(30_000), 2).map(lambda row: (row, row))
        shuffled = rows.partitionBy(3)
        check("the job runs", shuffled.count() == 30_000)
        app = context.applicationId
        check_fetch([executor, service.port], app, work)

        # Once this request shows in the file, so does everything before it.
        marker = "shuffle_0_1_2"
        flintwire("fetch", f"127.0.0.1:{service.port}", app, 0, marker, "-o", work)
        last = (work / marker).read_bytes()[-64:]
        wait_until("the capture is written", lambda: last in capture.read_bytes())
        snapshot = capture.read_bytes()
        end = max(at for at in packet_offsets(snapshot) if at <= len(snapshot))
        (work / "snapshot.pcap").write_bytes(snapshot[:end])

        check_ping(
            {
                master: "an RPC environment (Master)",
                f"127.0.0.1:{driver}": "an RPC environment (CoarseGrainedScheduler",
                f"spark://127.0.0.1:{executor}": "a block service (an executor's",
                f"127.0.0.1:{driver_blocks}": "a block service (an executor's",
            }
        )
        check_ask(master, app)
    check_decode(work / "snapshot.pcap", service, added.read_bytes())
    print("PASSED")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory,
        ExitStack() as processes,
    ):
        main(Path(directory), processes)
