"""What a section of a job must offer, so that `app` can plan, run, apply and report it."""
