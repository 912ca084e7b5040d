"""Reading and validating YAML, and the parts that several sections of a job share."""
