"""Every shape that a job can name."""

from catsieve.fit.shapes import backgrounds, peaks
from catsieve.fit.shapes.base import Shape

# A shape that needs only its range, and whose parameters are always the same.
PLAIN: dict[str, type[Shape]] = {
    "gaussian": peaks.Gaussian,
    "crystal_ball": peaks.CrystalBall,
    "double_crystal_ball": peaks.DoubleCrystalBall,
    "bifurcated_gaussian": peaks.BifurcatedGaussian,
    "voigt": peaks.Voigt,
    "johnson_su": peaks.JohnsonSU,
    "exponential": backgrounds.Exponential,
    "uniform": backgrounds.Uniform,
    "argus": backgrounds.Argus,
    "dstar_background": backgrounds.DstarBackground,
    "cms_background": backgrounds.CmsBackground,
}
POLYNOMIALS = {"bernstein": backgrounds.Bernstein, "chebyshev": backgrounds.Chebyshev}
# The others, with the keys that describe them. The first key is required.
DESCRIBED = {
    "bernstein": ["degree"],
    "chebyshev": ["degree"],
    "table": ["file", "read"],
    "template": [
        "catalog",
        "read",
        "bins",
        "where",
        "weight",
        "observable",
        "pooled",
        "shift",
        "smear",
    ],
    "formula": ["density"],
    "sum": ["parts"],
}
SHAPES = [*PLAIN, *DESCRIBED]
