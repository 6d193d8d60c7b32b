"""Suite files and their data. Nothing here imports torch."""
