"""Scoring outputs against their targets. Nothing here imports torch."""
