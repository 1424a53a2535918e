"""What runs in a pool's Python processes: the template, the workers and the twin."""
