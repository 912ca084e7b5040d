"""Output folders that appear whole or not at all, and the files in them."""
