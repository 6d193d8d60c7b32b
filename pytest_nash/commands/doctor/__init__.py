"""`nash doctor`: what a new runner has, and whether every path works on its device."""
