"""Plain data and errors that every other folder shares. No torch."""
