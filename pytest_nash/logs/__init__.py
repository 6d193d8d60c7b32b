"""Logs of evaluations that ran elsewhere: reading each tool's, pairing their rows, and a verdict on two."""
