"""What the cases share: their commands, and the checks of their answers."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from ruamel.yaml import YAML

import catsieve
from bench.measure import Output
from bench.peers import HIGH, LOW

CONFIGS = Path(__file__).resolve().parents[2] / "configs"


@dataclass(frozen=True)
class Setup:
    data: Path  # the catalogs, which may outlive the benchmark
    work: Path
    rounds: int

    def job(self, name: str, job: dict, workers: int | None = None) -> list[object]:
        """Return the command that runs a job into `work / name`, by default as users do."""
        path = self.work / f"{name}.yaml"
        path.write_text(json.dumps(job, default=str))
        options = ["--output", Output(self.work / name)]
        options += [] if workers is None else ["--workers", workers]
        return [sys.executable, "-m", "catsieve", "run", path, *options]

    def peer(self, name: str, catalog: Path) -> list[object]:
        output = Output(self.work / f"{name}.parquet")
        return [sys.executable, "-m", "bench.peers", name, catalog, output]

    def roofit(self, name: str, path: Path) -> list[object]:
        """Return a command for the Python that has ROOT, which `ROOT_PYTHON` names."""
        python = os.environ.get("ROOT_PYTHON", sys.executable)
        return [python, "-m", "bench.roofit", name, path, Output(self.work / f"{name}.json")]

    def check_cube(self, name: str, totals: dict[str, int], *peers: str) -> None:
        record = catsieve.open(self.work / name).record["selection"]
        found = record["rows"]["read"], record["totals"]["n"], record["totals"]["k_rvs"]
        np.testing.assert_equal(found, (totals["read"], totals["n"], totals["k"]))
        for peer in peers:
            ours = pq.read_table(self.work / name / "counts", columns=["cell", "n", "k_rvs"])
            theirs = pq.read_table(self.work / f"{peer}.parquet").sort_by("cell")
            np.testing.assert_array_equal(ours.to_pandas(), theirs.to_pandas()[["cell", "n", "k"]])
        print("  The totals are the generator's" + (", and the cubes are equal." if peers else "."))

    def check_weights(
        self, name: str, totals: dict[str, int], peer: str = "", slack: float = 0
    ) -> None:
        sw = catsieve.open(self.work / name).sweights
        paths, rows, total = sorted(sw.path.iterdir()), 0, 0.0
        for path in paths:
            weights = pq.read_table(path, columns=["sw_signal"])["sw_signal"].to_numpy()
            rows, total = rows + len(weights), total + weights.sum()
        # The generator's own count takes the Poisson part out of the yield's error.
        pull = (total - totals["signal"]) / (sw.errors["signal.yield"] ** 2 - total) ** 0.5
        np.testing.assert_equal((rows, abs(pull) < 4), (totals["read"], True))
        print(
            f"  The weights sum to {total:,.0f} for {totals['signal']:,} signal rows: {pull:+.1f}σ."
        )
        if peer:
            ours, theirs = (
                next(pq.ParquetFile(p).iter_batches())["sw_signal"]
                for p in (paths[0], self.work / f"{peer}.parquet")
            )
            np.testing.assert_allclose(ours, theirs, atol=slack)


def shipped(name: str, catalog: Path) -> dict:
    return YAML(typ="safe").load(CONFIGS / name) | {"catalog": catalog}


def splot(catalog: Path) -> dict:
    components = {"signal": {"shape": "gaussian"}, "background": {"shape": "exponential"}}
    return {
        "catalog": catalog,
        "sweights": {"observable": "mass", "range": [LOW, HIGH], "components": components},
    }
