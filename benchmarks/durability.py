"""Does the store keep every measurement whose score was printed?

Two `slan score --follow --state` processes write to one store and are killed at random moments.
Then one writes until the disk is full: a real one with --small-disk, else a file size limit.
"""

import argparse
import itertools
import json
import random
import resource
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pandas as pd

import slan_runtime


def write_until_stopped(model, store, patient, hours, kill_after=None, file_limit=None):
    """The hours whose score was printed, and what the process said."""
    limit = file_limit and (
        lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    )
    command = [
        sys.executable,
        "-m",
        "slan_cli",
        "score",
        "-",
        "--follow",
        "--model",
        model,
        "--state",
        store,
        "--format",
        "json",
    ]
    said = tempfile.TemporaryFile()  # noqa: SIM115  # a pipe could fill up and stall the writer
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": said}
    process = subprocess.Popen(command, bufsize=0, preexec_fn=limit, **pipes)

    started = threading.Event()

    def feed():
        with suppress(BrokenPipeError):
            process.stdin.write(b"patient,hours,HR\n")
            for hour in hours:
                process.stdin.write(f"{patient},{hour},{60 + hour % 50}\n".encode())
                started.wait()  # so that the first call is one line, however slow the start is
                time.sleep(0.002)

    feeder = threading.Thread(target=feed)
    feeder.start()
    printed = process.stdout.readline()
    started.set()
    if kill_after is not None:
        time.sleep(kill_after)
        process.kill()
    printed += process.stdout.read()
    process.wait()
    feeder.join()
    with said:
        said.seek(0)
        return {
            json.loads(line)["hours"] for line in printed.split(b"\n")[:-1]
        }, said.read().decode()


def check(model, store, patient, printed):
    with closing(sqlite3.connect(store)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        query = "SELECT time / 3600000, value FROM rows JOIN charts ON id = chart WHERE patient = ?"
        stored = pd.DataFrame(connection.execute(query, [patient]), columns=["hours", "HR"]).assign(
            patient=patient
        )
    assert printed
    assert printed <= set(stored["hours"]), "a printed score's measurement is gone"
    loaded = slan_runtime.load(model)
    with loaded.ward(store) as ward:
        cached = ward.score(stored[-1:])["risk"].iloc[-1]
    assert abs(cached - loaded.score(stored)["risk"].iloc[-1]) <= 1e-5, "the cached state is wrong"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="physionet2012")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--small-disk", type=Path, help="a folder on a file system of about 1 MB")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "ward.db"

        def writer(patient):
            hours, moments = itertools.count(), random.Random(patient)
            runs = [
                write_until_stopped(options.model, store, patient, hours, moments.uniform(0, 0.3))
                for _ in range(options.kills // 2)
            ]
            assert not any("Error" in said or "Skipped" in said for _, said in runs), runs
            return set().union(*(printed for printed, _ in runs))

        with ThreadPoolExecutor(2) as pool:
            results = dict(zip("AB", pool.map(writer, "AB"), strict=True))
        for patient, printed in results.items():
            check(options.model, store, patient, printed)
        print(
            f"{options.kills} kills of two writers: all {sum(map(len, results.values())):,} "
            "printed measurements kept"
        )

        store = (options.small_disk or Path(folder)) / "full.db"
        limit = None if options.small_disk else 400_000
        printed, said = write_until_stopped(
            options.model, store, "C", itertools.count(), file_limit=limit
        )
        assert "earlier calls are safe" in said, said
        for part in store.parent.glob("full.db*"):
            (Path(folder) / part.name.replace("full", "copy")).write_bytes(part.read_bytes())
        check(options.model, Path(folder) / "copy.db", "C", printed)
        print(f"a full disk: a clear error, and all {len(printed):,} printed measurements kept")


if __name__ == "__main__":
    main()
