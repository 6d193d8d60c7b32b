"""The device: choosing it, its memory, its clock, and other work on it."""
