"""A first look at a catalog: `inspect` and `init`."""
