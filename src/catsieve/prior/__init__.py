"""Counts in, posteriors out. docs/prior.md states the hierarchical model:

    logit p = curve(slot, shift) + ripple(pixel, band) + crowding(pixel, band) + residual(cell)

Start at `_round` in `learn`, and then read `model`.

| module | job |
|---|---|
| `hyperparameters` | every number that was chosen, with its reason |
| `counts`, `slots`, `nodes` | the cube as the model sees it: cells, bins and pixels |
| `features`, `edges`, `regression`, `curves` | the curves, and how they are fitted |
| `steps`, `tree`, `shifts`, `bands` | the hidden Markov tree of shifts |
| `ripples`, `crowding` | what is added to a band of a pixel |
| `residuals`, `mixture` | how cells stray from their held-out predictions |
| `learn` | fits all of those in turn |
| `model`, `draws` | a learnt prior: posteriors of any cells, and draws of the whole function |
| `posteriors`, `stored` | each cell's Beta and weights, their checks, and their files |
| `beta`, `quantiles` | a Beta's mean, variance and interval |
| `cell_loops`, `tree_loops`, `beta_loops` | the compiled loops |
"""
