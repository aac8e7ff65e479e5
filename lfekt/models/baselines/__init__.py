"""Models from the literature, a paper to a file."""
