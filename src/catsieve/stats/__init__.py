"""Statistics on plain arrays: no files, no jobs and no Dask."""
