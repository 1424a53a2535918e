"""Users' envs in C or C++, as Gymnasium envs."""
