"""The options, and the `Settings` that they become."""
