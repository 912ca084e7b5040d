"""Starting and reaching Dask workers: on this machine, on a batch system, or already running."""
