"""Getting outputs from a model: batches, strategies of many calls, and their caches."""
