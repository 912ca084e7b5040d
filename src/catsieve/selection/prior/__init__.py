"""The hierarchical prior: what the rest of the cube says about each cell.

    logit p = curve(bin, shift) + ripple(pixel, band of bins) + the cell's own scatter

A pixel's shift is a state of a hidden Markov tree over the HEALPix orders. docs/methods.md gives
the whole method.

| module | job |
|---|---|
| `tree`, `markov` | a hidden Markov tree of shifts, and its compiled passes |
| `sky` | that tree over pixels, a segment of the cube at a time |
| `slots` | the bins at the resolution that the curves have |
| `smooth`, `edges`, `curves` | the curves: a smooth regression, and what that cannot follow |
| `ripples` | small, smooth departures from the curves |
| `cells`, `scatter` | the compiled loops over cells, and how far cells stray |
| `counts`, `learn`, `hierarchy` | reading the cube, learning from it, and using what was learnt |
"""
