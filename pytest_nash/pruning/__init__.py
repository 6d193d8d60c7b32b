"""Methods that choose a shape and recover from the cut."""
