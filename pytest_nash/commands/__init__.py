"""The `nash` command line: a module for each command, and modules for the work that needs heavy imports."""
