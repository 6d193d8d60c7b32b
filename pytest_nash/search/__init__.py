"""`nash search`: the fastest form of a model that keeps a share of its quality."""
