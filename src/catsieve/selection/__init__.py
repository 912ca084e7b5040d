"""The `selection` section: selection functions and efficiency maps."""
