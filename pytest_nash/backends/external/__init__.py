"""Models that run in another process: a server or a program. Nothing here imports torch."""
