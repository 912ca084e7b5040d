"""Running a job: its passes in order, and then its result."""
