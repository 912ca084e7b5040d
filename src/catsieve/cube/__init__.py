"""The grid of HEALPix pixel by bins, and the sparse sums over its cells."""
