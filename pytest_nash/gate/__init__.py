"""Intervals, verdicts and baselines. No torch."""
