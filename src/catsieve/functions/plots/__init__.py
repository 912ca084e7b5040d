"""Figures of selection maps. Each takes and returns matplotlib axes."""
