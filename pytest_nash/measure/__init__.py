"""Measuring a model's quality and speed. Nothing here reads a baseline."""
