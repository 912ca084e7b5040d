"""Mock discs, seen through APOGEE's real fields, radii, cohorts and rates."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from astropy import units
from astropy.coordinates import SkyCoord
from scipy.optimize import minimize
from scipy.spatial import KDTree

import catsieve

TRUTH = np.array([2.6, 0.3])  # the scale length and height, in kpc
DISTMOD = np.arange(7.05, 16, 0.1)
KPC = 10 ** (DISTMOD / 5 - 2)
COLOUR = 0.65  # the tracer's
OTHERS = 300_000  # stars of the parent that are no tracers
DRAWS = 12


class Survey:
    def __init__(self) -> None:
        path = "gaiaunlimited/data/apogee_sampling_fractions.csv"
        cohorts = pd.read_csv(distribution("gaiaunlimited").locate_file(path))
        cohorts = cohorts.query(f"JK0min <= {COLOUR} < JK0max").dropna(subset=["Hmin", "Hmax"])
        self.fields = cohorts.drop_duplicates(["RA", "DEC"])[["RA", "DEC", "RADIUS", "LOCATION_ID"]]
        self.centres = SkyCoord(self.fields["RA"], self.fields["DEC"], unit="deg")
        self.radii = self.fields["RADIUS"].to_numpy()
        self.edges = np.unique(cohorts[["Hmin", "Hmax"]].round(1).clip(7, 13.8))
        middles = (self.edges[1:] + self.edges[:-1]) / 2
        places = {location: at for at, location in enumerate(self.fields["LOCATION_ID"])}
        self.rates = np.zeros((len(self.fields), len(middles)))
        for row in cohorts[cohorts["LOCATION_ID"].isin(places)].itertuples():
            is_in = (middles > row.Hmin) & (middles < row.Hmax)
            self.rates[places[row.LOCATION_ID], is_in] = np.nan_to_num(row.fracSampling)
        x, y, z = self.centres.galactic.cartesian.xyz.value[:, :, None] * KPC
        self.radius = np.hypot(8.2 - x, y)
        self.height = np.abs(z)
        self.dust = np.cumsum(0.12 * np.exp(-self.height / 0.12) * np.gradient(KPC), axis=1)

    def density(self, length: float, thickness: float) -> np.ndarray:
        return np.exp(-(self.radius - 8.2) / length - self.height / thickness) * KPC**3 / 30

    def stars(self, rng: np.random.Generator) -> pd.DataFrame:
        counts = rng.poisson(self.density(*TRUTH) * np.pi * self.radii[:, None] ** 2)
        field, step = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), len(KPC))
        h = rng.normal(-1.5, 0.2, len(field)) + DISTMOD[step] + self.dust[field, step]
        others = {
            "plate": rng.integers(len(self.radii), size=OTHERS),
            "h": 14 - rng.exponential(1.5, OTHERS),
        }
        parts = [pd.DataFrame({"plate": field, "step": step, "h": h}), pd.DataFrame(others)]
        stars = pd.concat(parts).query(f"{self.edges[0]} <= h < {self.edges[-1]}")
        plates = stars["plate"].to_numpy()
        offsets = self.radii[plates] * np.sqrt(rng.random(len(stars))) * units.deg
        turns = rng.uniform(0, 360, len(stars)) * units.deg
        where = self.centres[plates].directional_offset_by(turns, offsets)
        rate = self.rates[plates, np.digitize(stars["h"], self.edges) - 1]
        stars = stars.assign(ra=where.ra.deg, dec=where.dec.deg, seen=rng.random(len(rate)) < rate)
        return stars[self._owners(where) == plates]  # so that an overlap is not filled twice

    def _owners(self, where: SkyCoord) -> np.ndarray:
        tree = KDTree(self.centres.cartesian.xyz.value.T)
        chords, nearest = tree.query(where.cartesian.xyz.value.T, 8)
        holds = chords <= 2 * np.sin(np.radians(self.radii[nearest]) / 2)
        return nearest[np.arange(len(nearest)), holds.argmax(axis=1)]


def pulls(survey: Survey, seed: int, folder: Path, prior: str) -> np.ndarray:
    """Return those of the scale length and the scale height in one mock."""
    rng = np.random.default_rng(seed)
    stars = survey.stars(rng)
    survey.fields.to_csv(folder / "fields.csv")
    selection = {
        "sky": {"fields": str(folder / "fields.csv"), "radius": "RADIUS"},
        "axes": {"h": {"edges": survey.edges.tolist()}},
        "subsamples": {"seen": "seen"},
        "prior": prior,
    }
    options = {"output": folder / "result", "overwrite": True, "workers": 0}
    sf = catsieve.run({"selection": selection}, catalog=stars, **options).subsample()
    magnitudes = np.linspace(-2.3, -0.7, 161)
    population = {"h": magnitudes, "weights": np.exp(-(((magnitudes + 1.5) / 0.2) ** 2) / 2)}
    population |= {"magnitudes": ["h"], "extinction": {"h": survey.dust}}
    sample = stars.query("seen and step >= 0")
    seen = sample["plate"].to_numpy(), sample["step"].to_numpy(int)
    areas = sf.areas()[:, None]

    def fit(selected: np.ndarray) -> np.ndarray:
        def cost(scales: np.ndarray) -> float:
            rho = survey.density(*scales)
            return len(sample) * np.log(np.sum(areas * rho * selected)) - np.log(rho[seen]).sum()

        return minimize(cost, TRUTH, method="Nelder-Mead", options={"fatol": 1e-3}).x

    selected = sf.effective(survey.centres, DISTMOD, **population)
    best = fit(selected)
    slopes = [survey.radius.ravel() / best[0] ** 2, survey.height.ravel() / best[1] ** 2]
    expected = (areas * survey.density(*best) * selected).ravel()
    variances = np.diag(np.linalg.inv(len(sample) * np.cov(slopes, aweights=expected)))
    drawn = sf.effective(survey.centres, DISTMOD, draws=DRAWS, seed=seed, **population)
    from_function = np.var([fit(one) for one in drawn], axis=0, ddof=1)
    return (best - TRUTH) / np.sqrt(variances + from_function)


def _mock(prior: str, seed: int) -> np.ndarray:
    with TemporaryDirectory() as folder:
        return pulls(Survey(), seed, Path(folder), prior)


def main(mocks: int) -> None:
    for prior in ("hierarchical", "none"):
        with ProcessPoolExecutor() as pool:
            found = np.array(list(pool.map(partial(_mock, prior), range(mocks))))
        for name, own in zip(("length", "height"), found.T, strict=True):
            covered = np.mean(np.abs(own) <= 1)
            print(f"{prior}, scale {name}: mean pull {own.mean():+.2f}, covered {covered:.0%}")
