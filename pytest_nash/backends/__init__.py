"""Ways to run a model, each behind `Model`."""
