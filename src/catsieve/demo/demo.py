"""Running the example jobs, and setting their answers beside the truth."""

from collections.abc import Iterator
from importlib import resources
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from astropy.coordinates import SkyCoord

from catsieve.app.result import Result
from catsieve.app.run import run
from catsieve.demo import decays, stars
from catsieve.errors import JobError
from catsieve.reporting.report import report
from catsieve.storage.staging import writing
from catsieve.text import aligned

_CONFIGS = (
    "gaia_rvs.yaml",
    "dr3_rvs.yaml",
    "dr3_rvs_icrs.yaml",
    "d_decays.yaml",
    "d_background.csv",
    "d_efficiency.yaml",
)


def run_demo(folder: Path, workers: int | None, *, overwrite: bool) -> Iterator[str]:
    """Yield the text to show, as each step ends."""
    sky = stars.stars(1_000_000, seed=1)
    events = decays.decays(seed=2)
    files = {name: (resources.files(__package__) / name).read_bytes() for name in _CONFIGS}
    files |= _parts("gaia_source", sky) | _parts("d_decays", events)
    files |= _parts("d_simulation", decays.simulation(seed=3))
    _write({folder / name: data for name, data in files.items()}, overwrite=overwrite)
    reports = []
    for job, compare, table in (
        ("gaia_rvs", _rvs_truth, sky),
        ("d_decays", _decay_truth, events),
        ("d_efficiency", _efficiency_truth, events),
    ):
        yield f"$ catsieve run {folder / job}.yaml\n"
        result = run(folder / f"{job}.yaml", workers=workers, overwrite=overwrite)
        yield f"{result.summary()}\n\nBeside the truth:"
        yield "\n".join(aligned(compare(result, table))) + "\n"
        reports.append(report(result, overwrite=overwrite))
    yield "\n  ".join(["Open the reports in a browser:", *map(str, reports)])


def _parts(name: str, table: pa.Table) -> dict[str, bytes]:
    parts = {}
    size = -(-len(table) // 8)
    for index in range(8):
        sink = pa.BufferOutputStream()
        pq.write_table(table.slice(index * size, size), sink, write_page_checksum=True)
        parts[f"{name}/part.{index}.parquet"] = sink.getvalue().to_pybytes()
    return parts


def _write(files: dict[Path, bytes], *, overwrite: bool) -> None:
    new = {
        path: data for path, data in files.items() if not path.exists() or path.read_bytes() != data
    }
    for path in new:
        if path.exists() and not overwrite:
            raise JobError(f"{path} is not the demo's own. Choose another folder, or --overwrite.")
    for path, data in new.items():
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)


def _rvs_truth(result: Result, sky: pa.Table) -> list[list[str]]:
    g, rp, ra, dec = (
        sky[name].to_numpy() for name in ("phot_g_mean_mag", "phot_rp_mean_mag", "ra", "dec")
    )
    colour = g.astype(np.float64) - rp
    sf = result.selection["rvs"]
    coords = SkyCoord(ra, dec, unit="deg")
    estimates = [
        function.query(coords, g=g, c=colour) for function in (sf, sf.with_prior("uniform"))
    ]
    truth = stars.rvs_probability(g, colour, dec)
    table = [["G", "true share", "estimate", "under a uniform prior"]]
    for low in (10, 12, 14, 16):
        rows = (g >= low) & (g < low + 1) & ~np.isnan(estimates[1])
        shares = [share[rows] for share in (truth, *estimates)]
        table.append([f"{low} to {low + 1}", *(f"{share.mean():.3f}" for share in shares)])
    return table


def _decay_truth(result: Result, events: pa.Table) -> list[list[str]]:
    weights = pq.read_table(result.sweights.path)
    pt = events["pt"].to_numpy()
    is_signal = events["is_signal"].to_numpy()
    table = [["mean pt", "true", "sWeighted"]]
    for name, rows in (("signal", is_signal), ("background", ~is_signal)):
        weighted = np.average(weights["pt"], weights=weights[f"sw_{name}"])
        table.append([name, f"{pt[rows].mean():.3f}", f"{weighted:.3f}"])
    return table


def _efficiency_truth(result: Result, events: pa.Table) -> list[list[str]]:
    pt = events["pt"].to_numpy()[events["is_signal"].to_numpy()]
    table = [["pt", "true efficiency", "sWeighted", "raw"]]
    for cell in result.selection["pid"].table().itertuples():
        truth = decays.pid_efficiency(pt[(pt >= cell.pt_low) & (pt < cell.pt_high)]).mean()
        measured = f"{cell.mean:.3f} ± {cell.variance**0.5:.3f}"
        table.append(
            [
                f"{cell.pt_low:g} to {cell.pt_high:g}",
                f"{truth:.3f}",
                measured,
                f"{cell.k / cell.n:.3f}",
            ]
        )
    return table
