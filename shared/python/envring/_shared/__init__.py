"""What both a trainer and a pool's Python processes use."""
