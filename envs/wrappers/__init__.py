"""The wrappers that have a native layer."""
