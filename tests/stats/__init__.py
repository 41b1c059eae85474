"""Statistics on plain arrays, and the kernels."""
