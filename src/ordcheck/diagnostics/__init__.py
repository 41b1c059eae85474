"""Results made from probabilities, as blocks of draws stream by."""
