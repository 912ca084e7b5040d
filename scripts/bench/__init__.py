"""The benchmark: seeded catalogs, whole commands, and answers that must agree."""
