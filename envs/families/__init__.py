"""What differs between kinds of env, with a folder for each. `family` is the interface, and `registry` lists them."""
