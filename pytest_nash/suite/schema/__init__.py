"""The keys of a suite file."""
