"""Records that were not observed: those to predict, and the visits that leavers missed."""
