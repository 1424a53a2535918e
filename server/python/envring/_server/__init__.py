"""What runs in a pool's template and its workers."""
