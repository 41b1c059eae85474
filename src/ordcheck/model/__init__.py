"""A study and its model, free of any modelling library."""
