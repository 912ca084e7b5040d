"""Stored results: their folder, and the objects that answer questions from it."""
