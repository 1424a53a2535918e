"""Paired, interleaved comparisons of envring with its peers, for `envring bench` and bench/."""
