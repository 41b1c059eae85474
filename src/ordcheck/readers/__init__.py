"""From the user's posterior and model to a `Fit`."""
