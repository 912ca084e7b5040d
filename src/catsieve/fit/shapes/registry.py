"""Every shape that a job can name."""

from catsieve.fit.shapes import backgrounds, peaks
from catsieve.fit.shapes.base import Shape

# A shape that needs only its range, and whose parameters are always the same.
PLAIN: dict[str, type[Shape]] = {
    "gaussian": peaks.Gaussian,
    "crystal_ball": peaks.CrystalBall,
    "double_crystal_ball": peaks.DoubleCrystalBall,
    "voigt": peaks.Voigt,
    "johnson_su": peaks.JohnsonSU,
    "exponential": backgrounds.Exponential,
    "uniform": backgrounds.Uniform,
    "argus": backgrounds.Argus,
}
# The others, with the keys that describe them. The first key is required.
DESCRIBED = {
    "bernstein": ["degree"],
    "table": ["file", "read"],
    "template": ["catalog", "read", "bins", "where", "weight", "observable"],
    "formula": ["density"],
    "sum": ["parts"],
}
SHAPES = [*PLAIN, *DESCRIBED]
