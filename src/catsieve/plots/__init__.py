"""Figures. The results' `plot_` methods call these, and each takes and returns matplotlib axes."""
