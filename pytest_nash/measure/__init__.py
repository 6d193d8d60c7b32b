"""Generation, metrics and latency."""
