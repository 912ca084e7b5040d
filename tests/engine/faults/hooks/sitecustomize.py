"""Loaded by every Python that a fault test starts: small chunks, a log of tasks, and the fault."""

import json
import os
import signal
import time
from pathlib import Path

from catsieve.catalog import chunks
from catsieve.engine.task import Scan
from catsieve.selection import shards

HOME = Path(os.environ["FAULT_HOME"])
FAULT = json.loads(os.environ["FAULT"])
chunks.CHUNK_ROWS, shards.SHARD_CELLS = 2_000, 3_000


def act():
    if FAULT["do"] == "hog":
        held = [bytearray(b"x") * 50_000_000 for _ in range(20)]
        time.sleep(30)
        del held
    try:
        (HOME / "struck").mkdir()  # only once, whichever process comes first
    except FileExistsError:
        return
    (HOME / "pid").write_text(f"{os.getpid()} {os.environ.get('SLURM_JOB_ID')}")
    if FAULT["do"] == "pause":
        while not (HOME / "go").exists():
            time.sleep(0.05)
    else:
        os.kill(os.getpid(), getattr(signal, FAULT["do"]))


def watched(scan, chunk, report, once=Scan.__call__):
    name = type(scan.reductions[0]).__name__
    with (HOME / "tasks").open("a") as log:
        print(name, chunk.index, file=log)
    if (name, chunk.index) != (FAULT.get("in"), 5):
        return once(scan, chunk, report)

    class Midway:
        index = chunk.index

        def batches(self, *needs, **options):
            yield from chunk.batches(*needs, **options)
            act()

    return once(scan, Midway(), report)


def merge(staging, folder, shard, plain=shards.merge):
    if (FAULT.get("in"), shard.index) == ("Merge", 1):
        act()
    return plain(staging, folder, shard)


def counted(move, moves=iter(range(10**6))):  # noqa: B008
    def moving(*arguments, **options):
        (HOME / "moves").write_text(str(number := next(moves)))
        if number == FAULT["at_move"]:
            os.kill(os.getpid(), signal.SIGKILL)
        return move(*arguments, **options)

    return moving


Scan.__call__, shards.merge = watched, merge
if "at_move" in FAULT:
    Path.rename, Path.replace = counted(Path.rename), counted(Path.replace)
