"""A job bound to its catalog, with everything checked that needs no scan."""
