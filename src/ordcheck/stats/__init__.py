"""Statistics on plain arrays: residuals, their sums, and the distribution of those."""
