"""Fabricated posteriors, example models and their true probabilities."""
