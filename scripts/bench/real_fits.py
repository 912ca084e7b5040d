"""Real resonances, fitted with no start values. The CMS files are not part of the project."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure

import catsieve

_Z_MASS = "sqrt(2 * pt1 * pt2 * (cosh(eta1 - eta2) - cos(phi1 - phi2)))"
RESONANCES = {  # the file, the mass, its range, and where the peak belongs
    "J/ψ": ("dimuon.parquet", "M", [2.8, 3.4], 3.097),
    "ψ(2S)": ("dimuon.parquet", "M", [3.45, 3.95], 3.686),
    "ψ(2S) alone": ("peakdata6.csv", "M", [3.5, 3.9], 3.686),
    "Υ(1S)": ("dimuon.parquet", "M", [8.8, 9.8], 9.46),
    "Z": ("Zmumu_Run2011A.csv", _Z_MASS, [70, 110], 91.19),
    "Z from ROOT": ("uproot-Zmumu.root", "M", [70, 110], 91.19),
}
PEAKS = (
    "gaussian",
    "crystal_ball",
    "double_crystal_ball",
    "voigt",
    "johnson_su",
    "bifurcated_gaussian",
)
BACKGROUNDS = ({"shape": "exponential"}, {"shape": "chebyshev", "degree": 2})


def fault(folder: Path, case: tuple[str, str, dict]) -> str:
    """Return why a fit failed, or missed its peak; nothing if it did neither."""
    (file, mass, span, true), peak, background = RESONANCES[case[0]], *case[1:]
    components = {"signal": {"shape": peak}, "background": background}
    job = {"sweights": {"observable": mass, "range": span, "components": components}}
    with TemporaryDirectory() as home:
        try:
            sw = catsieve.run(job, catalog=folder / file, output=f"{home}/fit", workers=0).sweights
        except catsieve.FitError as error:
            return str(error)
    curve = sw.plot_fit(ax=Figure().subplots()).lines[-2].get_xydata()
    found = curve[np.argmax(curve[:, 1]), 0]
    return "" if abs(found / true - 1) < 0.02 else f"the peak is at {found:.4g}"


def main(folder: Path) -> None:
    cases = list(product(RESONANCES, PEAKS, BACKGROUNDS))
    with ProcessPoolExecutor() as pool:
        faults = list(pool.map(partial(fault, folder), cases))
    for case, why in zip(cases, faults, strict=True):
        if why:
            print(*case, why)
    print(f"{faults.count('')} of {len(cases)} converged on their peak.")
