"""The kinds of form that a search can try. Each file says how one kind is made and handed over."""
