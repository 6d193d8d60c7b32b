"""Pruning as a source of models for a run: its data, its cache and its latency tables."""
