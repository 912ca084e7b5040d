"""SQL scalar expressions: parsed once, then evaluated on batches of rows."""
