"""The hierarchical prior: what the rest of the cube says about each cell.

In each bin, a pixel's rate scatters about its parent's with variance θ p(1 − p), which is a Beta
of strength 1/θ − 1. Evidence passes up the HEALPix tree as effective counts, and back down with
each pixel's own share left out. docs/methods.md gives the whole method.
"""
