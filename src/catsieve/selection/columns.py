"""What the sums of a cube are called."""

WEIGHT_SUMS = ("w_pass", "w_fail", "w2_pass", "w2_fail")  # Σw and Σw² of a weighted subsample


def stored_names(subsample: str, *, weighted: bool) -> dict[str, str]:
    """Return the cube's name for each sum that a subsample's estimate needs. All share `n`."""
    sums = ("k", *WEIGHT_SUMS) if weighted else ("k",)
    return {"n": "n"} | {name: f"{name}_{subsample}" for name in sums}


def successes_name(subsample: str) -> str:
    return stored_names(subsample, weighted=False)["k"]
