"""The readers, tested against formulas restated in NumPy."""
