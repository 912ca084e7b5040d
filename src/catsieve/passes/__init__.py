"""The passes over a catalog. Each turns batches of rows into sums that merge."""
