"""Time and memory of ordcheck: against baselines, at scale, and across its interface."""
