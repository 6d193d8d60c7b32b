"""Files that are written whole or not at all, and the cache built on them."""
