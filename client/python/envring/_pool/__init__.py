"""A pool as the faces see it: the protocol that they use, and the pool on this machine."""
