"""Scoring outputs against references. No torch."""
