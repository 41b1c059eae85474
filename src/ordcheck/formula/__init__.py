"""A model's probabilities as a formula for one record, free of any modelling library."""
