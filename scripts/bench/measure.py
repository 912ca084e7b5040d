"""The time and the memory of whole commands."""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


class Output(str):
    """The word of a command that names what it writes."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    total: float  # peak resident GB of all the command's processes together
    largest: float  # and of the largest one


def once(command: Sequence[object]) -> Cost:
    total = largest = 0
    # Python must keep its bytecode, as it does for any installed package.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryFile("w+") as log:
        # Neither side is timed deleting what its last round wrote.
        for path in (word for word in command if isinstance(word, Output)):
            shutil.rmtree(path) if os.path.isdir(path) else Path(path).unlink(missing_ok=True)
        os.sync()  # or it would wait for what the command before left unwritten
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=environment)
        with ThreadPoolExecutor(1) as pool:
            ended = pool.submit(lambda: (process.wait(), time.perf_counter()))
            while not wait([ended], 0.25).done:
                with suppress(psutil.Error):
                    top = psutil.Process(process.pid)
                    sizes = [one.memory_info().rss for one in [top, *top.children(True)]]
                    total, largest = max(total, sum(sizes)), max(largest, *sizes)
        status, end = ended.result()
        if status:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read()}")
    return Cost(end - start, total / 1e9, largest / 1e9)


def warm(*catalogs: Path) -> None:
    """Read files into the page cache, which may have dropped them during the command before."""
    for path in (path for catalog in catalogs for path in catalog.rglob("*.parquet")):
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass


def race(commands: Mapping[str, Sequence[object]], rounds: int, *catalogs: Path) -> dict[str, Cost]:
    """Run the commands in turn, and print each one's median time and the first's ratio to it."""
    runs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            warm(*catalogs)
            runs[name].append(once(command))
    costs = {
        name: Cost(
            statistics.median(cost.seconds for cost in found),
            max(cost.total for cost in found),
            max(cost.largest for cost in found),
        )
        for name, found in runs.items()
    }
    first, ours = next(iter(costs.items()))
    print(f"  {'':28}{'median':>9}{'range':>16}{'memory':>10}{'largest':>10}  {first} / this")
    for name, cost in costs.items():
        times = [run.seconds for run in runs[name]]
        print(
            f"  {name:28}{cost.seconds:7.2f} s{min(times):8.2f} –{max(times):6.2f}"
            f"{cost.total:7.2f} GB{cost.largest:7.2f} GB  {ours.seconds / cost.seconds:.2f}"
        )
    return costs
