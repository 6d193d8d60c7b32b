"""Deployable forms of the model that a run gated."""
