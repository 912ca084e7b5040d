"""The job: what to compute from which catalog, validated and frozen."""
