"""The `sweights` section: fit a mixture, sum V⁻¹, and give each row its weights."""
