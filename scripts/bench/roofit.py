"""RooFit's vectorised fit and SPlot, as a command: `python -m bench.roofit NAME FILE OUTPUT`.

It starts from the true values, and writes only the fitted yields.
"""

import json
import sys
from pathlib import Path

import ROOT

from bench.peers import HIGH, LOW, MEAN, SHARE, SIGMA, SLOPE


def one(space, rows: int) -> tuple[list[str], list[str]]:
    space.factory(
        f"Gaussian::peak(mass[{LOW},{HIGH}], mean[{MEAN},5200,5400], sigma[{SIGMA},5,50])"
    )
    space.factory(f"Exponential::fall(mass, slope[{SLOPE},-0.01,0])")
    space.factory(
        f"SUM::model(signal[{SHARE * rows},0,{rows}] * peak, "
        f"background[{(1 - SHARE) * rows},0,{rows}] * fall)"
    )
    return ["mass"], ["signal", "background"]


def two(space, rows: int) -> tuple[list[str], list[str]]:
    space.factory("Gaussian::peak_m(m[0,1], mean_m[0.5,0,1], sigma_m[0.08,0.01,0.2])")
    space.factory("Gaussian::peak_dm(dm[0,1], mean_dm[0.35,0,1], sigma_dm[0.03,0.01,0.2])")
    space.factory("Exponential::fall_m(m, slope_m[-1,-5,5])")
    space.factory("Exponential::fall_dm(dm, slope_dm[1.5,-5,5])")
    components = {
        "signal": ("peak_m, peak_dm", 4),
        "slow_pion": ("peak_m, fall_dm", 3),
        "fake": ("fall_m, peak_dm", 1),
        "rest": ("fall_m, fall_dm", 8),
    }
    terms = (
        f"{name}[{rows * sixteenths / 16},0,{rows}] * PROD::{name}_shape({factors})"
        for name, (factors, sixteenths) in components.items()
    )
    space.factory(f"SUM::model({', '.join(terms)})")
    return ["m", "dm"], list(components)


def main(name: str, path: str, output: str) -> None:
    file, space = ROOT.TFile(path), ROOT.RooWorkspace()
    tree = file["events"]
    observables, yields = globals()[name](space, tree.GetEntries())
    columns = ROOT.RooArgSet(*(space[observable] for observable in observables))
    data, model = ROOT.RooDataSet("data", "", columns, Import=tree), space["model"]
    model.fitTo(data, EvalBackend="cpu", Offset=True, PrintLevel=-1)
    fitted = {name: (space[name].getVal(), space[name].getError()) for name in yields}
    for parameter in model.getParameters(data):
        parameter.setConstant(parameter.GetName() not in yields)
    ROOT.RooStats.SPlot("splot", "", data, model, [space[name] for name in yields])
    Path(output).write_text(json.dumps(fitted))


if __name__ == "__main__":
    main(*sys.argv[1:])
