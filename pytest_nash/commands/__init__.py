"""The `nash` command line: everything that is not a test."""
