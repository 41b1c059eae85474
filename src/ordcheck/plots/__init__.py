"""Drawing the public results. Matplotlib is imported only once something is drawn."""
