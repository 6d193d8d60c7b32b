"""A run's reports: the terminal's table, `results.json`, the pages and the alerts."""
