"""Suite files and their data. No torch."""
