"""The loops that Numba compiles, with every helper and constant that is compiled into them."""
