"""Recognises the layers of a stack, and steps those that it knows in C++."""
