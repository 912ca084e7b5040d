"""Finding a catalog's files, and reading them as chunks of Arrow batches."""
