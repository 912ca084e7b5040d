"""Planning, running, applying and opening jobs: loops over the analyses."""
