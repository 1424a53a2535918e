"""ale-py's games, and the wrappers that prepare their frames."""
