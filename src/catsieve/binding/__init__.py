"""From a job's text to expressions that work on its catalog, and from users' arrays to values."""
