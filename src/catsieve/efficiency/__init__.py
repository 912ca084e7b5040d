"""Efficiency maps: a `selection` section with a `weight`, which may be made from sWeights.

| module | job |
|---|---|
| `run`, `passes` | summing the weights that pass and fail in each cell |
| `intervals` | from those sums to an efficiency, its variance and its interval |
| `fit_errors` | what the fit of the sWeights adds to the errors |
| `draws` | draws of a whole map, with the correlations that the fit gives |
| `estimator`, `record`, `analysis` | the map as a function, and as a part of a result |
"""
