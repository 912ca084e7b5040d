"""The `agreement` and `independence` sections, which test what weights assume."""
