"""From a suite and settings to results."""
