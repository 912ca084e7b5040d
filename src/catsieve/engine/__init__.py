"""Running tasks, here or on Dask workers. No other package imports Dask."""
