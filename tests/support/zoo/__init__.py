"""Ordinal mixed models as people write them, each with its formula in NumPy."""
