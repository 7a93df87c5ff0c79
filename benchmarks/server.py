"""The ward server under a steady load, idle, and killed. Run it on an otherwise idle machine.

python benchmarks/server.py load [--seconds 600] [--feed json|fhir|hl7]
python benchmarks/server.py kills [--kills 50]
python benchmarks/server.py disturbed [--rate 1000]

Updates are sent on a fixed schedule, and each one's latency counts from when it was due.
"""

import argparse
import asyncio
import contextlib
import datetime as dt
import itertools
import json
import os
import random
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import uvloop

VITALS = {
    "HR": ("8867-4", 88),
    "RespRate": ("9279-1", 19),
    "SysABP": ("76215-3", 118),
    "DiasABP": ("76213-8", 60),
    "MAP": ("76214-6", 80),
}
CONNECTIONS = 64


def encoded(feed, patient, moment, values):
    """A path and a body."""
    if feed == "json":
        return "measurements", json.dumps(
            {"patient": patient, "time": moment.isoformat(), "values": values}
        )
    if feed == "fhir":
        common = {
            "resourceType": "Observation",
            "status": "final",
            "effectiveDateTime": moment.isoformat(),
            "subject": {"reference": f"Patient/{patient}"},
        }
        entries = [
            {
                "resource": common
                | {
                    "code": {"coding": [{"code": VITALS[name][0]}]},
                    "valueQuantity": {"value": value},
                }
            }
            for name, value in values.items()
        ]
        return "fhir", json.dumps({"resourceType": "Bundle", "entry": entries})
    stamp = f"{moment:%Y%m%d%H%M%S.%f}"[:-3] + "+0000"
    results = (f"OBX|1|NM|{VITALS[name][0]}^^LN||{value}||||||R" for name, value in values.items())
    return "hl7", "\r".join(
        [
            f"MSH|^~\\&|||||{stamp}||ORU^R01|1|P|2.6",
            f"PID|||{patient}",
            f"OBR|1||||||{stamp}",
            *results,
        ]
    )


class Server:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.ports = []

    async def start(self):
        """Start it on ports of its own choice, and return the seconds until it answers."""
        start = time.perf_counter()
        options = "--model physionet2012 --device cpu --port 0 --mllp-port 0"
        command = [sys.executable, "-m", "slan_cli", "serve", *options.split()]
        log = self.folder / "server.log"
        with log.open("w") as file:
            self.process = subprocess.Popen(command, cwd=self.folder, stderr=file)
        while not (http := re.search(r"Serving \S+:(\d+)/", log.read_text())):
            if self.process.poll() is not None:
                sys.exit(f"The server did not start:\n{log.read_text()}")
            await asyncio.sleep(0.02)
        mllp = re.search(r"MLLP on port (\d+)", log.read_text())
        self.ports = [int(http[1]), int(mllp[1])]
        async with self.connection() as ask:
            await ask("health")
        return time.perf_counter() - start

    def kill(self):
        self.process.kill()
        self.process.wait()

    def usage(self):
        """Processor seconds and resident megabytes, on Linux."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK"), int(
            fields[23]
        ) * os.sysconf("SC_PAGESIZE") / 1e6

    @contextlib.asynccontextmanager
    async def connection(self, mllp=False):
        """A function from a path and a body to the answer. A general client would cost a core."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.ports[mllp])
        token = (self.folder / "ward.db.token").read_text().strip()

        async def over_http(path, body=""):
            head = f"{'POST' if body else 'GET'} /{path} HTTP/1.1\r\nHost: x\r\n"
            head += f"Authorization: Bearer {token}"
            writer.write(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            assert head.startswith(b"HTTP/1.1 200"), answer
            return answer

        async def over_mllp(_, body):
            writer.write(f"\x0b{body}\x1c\r".encode())
            assert b"MSA|AA" in (answer := await reader.readuntil(b"\x1c\r")), answer

        with contextlib.closing(writer):
            yield over_mllp if mllp else over_http


def vitals():
    return {name: round(usual * random.uniform(0.8, 1.2)) for name, (_, usual) in VITALS.items()}


async def fill(server, patients):
    """Stays that are up to 40 hours old, with hourly readings."""
    now = dt.datetime.now(dt.UTC)
    async with server.connection() as ask:
        for patient in map(str, range(patients)):
            start = now - dt.timedelta(hours=(hours := random.uniform(1, 40)))
            await ask(
                "admissions",
                json.dumps({"patient": patient, "time": start.isoformat(), "static": {"Age": 70}}),
            )
            past = (
                encoded("json", patient, start + dt.timedelta(hours=h), vitals())[1]
                for h in range(int(hours))
            )
            await ask("measurements", f"[{','.join(past)}]")


async def send(server, feeds, patients, rate, is_over, acknowledged):
    """Send until `is_over()`. `acknowledged` gets each one's patient, time, values and latency."""
    start = time.perf_counter()
    numbers = itertools.count()

    async def sender(feed):
        async with server.connection(mllp=feed == "hl7") as ask:
            while not is_over():
                number = next(numbers)
                due = number / rate
                await asyncio.sleep(start + due - time.perf_counter())
                patient = str(number % patients)
                values = vitals()
                moment = dt.datetime.now(dt.UTC)
                moment -= dt.timedelta(microseconds=moment.microsecond % 1000)
                await ask(*encoded(feed, patient, moment, values))
                acknowledged(patient, moment, values, time.perf_counter() - start - due)

    return await asyncio.gather(
        *map(sender, itertools.islice(itertools.cycle(feeds), CONNECTIONS)), return_exceptions=True
    )


async def watch(server):
    """As an open ward page does."""
    async with server.connection() as ask:
        while True:
            await ask("patients")
            await asyncio.sleep(2)


async def load(server, options):
    latencies = []
    memory = []
    start = time.perf_counter()
    page = asyncio.create_task(watch(server)) if options.page else None
    sending = asyncio.create_task(
        send(
            server,
            [options.feed],
            options.patients,
            options.rate,
            lambda: time.perf_counter() - start > options.seconds,
            lambda *update: latencies.append(update[-1]),
        )
    )
    busy = server.usage()[0]
    while not (await asyncio.wait([sending], timeout=options.seconds / 10))[0]:
        memory.append(server.usage()[1])
    assert not any(sending.result()), sending.result()
    taken = time.perf_counter() - start
    median, p99, worst = 1e3 * np.quantile(latencies, [0.5, 0.99, 1])
    print(
        f"{options.feed}{', with the page open' if options.page else ''}: "
        f"{len(latencies) / taken:,.0f} "
        f"updates a second for {taken:.0f} s; "
        f"median {median:.1f} ms, p99 {p99:.1f} ms, worst {worst:.0f} ms; "
        f"{(server.usage()[0] - busy) / taken:.0%} of a core"
    )
    print("Megabytes at each tenth:", *(f"{size:.0f}" for size in memory))
    print(
        f"The store: {(server.folder / 'ward.db').stat().st_size / len(latencies):.0f} bytes "
        "an update"
    )
    if page:
        page.cancel()
        await asyncio.sleep(5)
    busy = server.usage()[0]
    await asyncio.sleep(options.idle)
    print(f"Idle for {options.idle} s: {(server.usage()[0] - busy) / options.idle:.1%} of a core")


def write_long_stay(path, start):
    """Three days of a monitor's five values, once a second."""
    seconds = np.arange(3 * 24 * 3600)
    noise = np.random.default_rng(0)
    columns = {
        name: (usual * noise.uniform(0.8, 1.2, len(seconds))).round()
        for name, (_, usual) in VITALS.items()
    }
    times = start + pd.to_timedelta(seconds, "s")
    pd.DataFrame({"patient": "long", "time": times} | columns).to_csv(path, index=False)


async def disturbed(server, options):
    """The others' latency while something heavy is done for one patient, or to the store."""
    start = dt.datetime.now(dt.UTC).replace(microsecond=0) - dt.timedelta(days=3, minutes=1)
    write_long_stay(server.folder / "long.csv", start)

    async def admit(age):
        admission = {"patient": "long", "time": start.isoformat(), "static": {"Age": age}}
        async with server.connection() as ask:
            answer = json.loads(await ask("admissions", json.dumps(admission)))
        assert answer["patients"][0]["risk"] is not None, answer

    async def slan(arguments):
        command = sys.executable, "-m", "slan_cli", *arguments.split(), "--state", "ward.db"
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = await asyncio.create_subprocess_exec(*command, cwd=server.folder, **quiet)
        assert await process.wait() == 0, arguments

    await admit(70)
    jobs = {
        "Nothing": lambda: asyncio.sleep(10),
        "Storing 1.3 million rows": lambda: slan("score long.csv --model physionet2012 --last"),
        "Replaying them": lambda: admit(71),
        "A backup": lambda: slan("patients backup copy.db"),
        "Erasing them": lambda: slan("patients erase long"),
    }
    for name, job in jobs.items():
        latencies = []
        began = time.perf_counter()
        running = asyncio.create_task(job())
        failures = await send(
            server,
            [options.feed],
            options.patients,
            options.rate,
            running.done,
            lambda *update, kept=latencies: kept.append(update[-1]),
        )
        running.result()
        assert not any(failures), failures
        median, p99, worst = 1e3 * np.quantile(latencies, [0.5, 0.99, 1])
        print(
            f"{name}, {time.perf_counter() - began:.1f} s: median {median:.1f} ms, "
            f"p99 {p99:.1f} ms, worst {worst:.0f} ms"
        )


async def kills(server, options):
    acknowledged = set()
    restarts = []

    def note(patient, moment, values, _):
        acknowledged.update(
            (patient, round(moment.timestamp() * 1000), *pair) for pair in values.items()
        )

    for _ in range(options.kills):
        sending = asyncio.create_task(
            send(
                server, ["json", "fhir", "hl7"], options.patients, options.rate, lambda: False, note
            )
        )
        await asyncio.sleep(random.uniform(0.3, 1))
        server.kill()
        assert all(isinstance(end, (OSError, EOFError)) for end in await sending), sending.result()
        restarts.append(await server.start())
    with contextlib.closing(sqlite3.connect(server.folder / "ward.db")) as store:
        assert store.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        lost = acknowledged - set(
            store.execute("SELECT patient, time, name, value FROM rows JOIN charts ON id = chart")
        )
    print(
        f"{options.kills} kills: lost {len(lost)} of {len(acknowledged):,} acknowledged "
        "measurements; "
        f"serving again after {np.median(restarts):.1f} s, at worst {max(restarts):.1f} s"
    )
    if lost or not acknowledged:
        sys.exit(1)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["load", "kills", "disturbed"])
    parser.add_argument("--feed", choices=["json", "fhir", "hl7"], default="json")
    parser.add_argument("--page", action="store_true", help="also ask as an open ward page does")
    for name, default in {
        "patients": 500,
        "rate": 1000,
        "seconds": 600,
        "idle": 20,
        "kills": 50,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder)
        try:
            await server.start()
            await fill(server, options.patients)
            await {"load": load, "kills": kills, "disturbed": disturbed}[options.part](
                server, options
            )
        finally:
            server.kill()


if __name__ == "__main__":
    uvloop.run(main())
