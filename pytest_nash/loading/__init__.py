"""Finding a model's files, checking them, and loading them."""
