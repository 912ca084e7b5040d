"""Second tables, whose columns a job can use as if they were the catalog's."""
