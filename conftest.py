"""Loads the plugin in a checkout, installed or not. The name is the entry point's, so it loads only once."""

pytest_plugins = ["pytest_nash.plugin", "pytester"]
