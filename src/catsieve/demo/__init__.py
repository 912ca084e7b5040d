"""The demo: made-up catalogs with a known truth, and the example jobs."""
