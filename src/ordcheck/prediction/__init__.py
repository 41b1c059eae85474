"""From a formula and draws to probabilities at a level."""
