"""How often `ordcheck.check` flags correct and faulty models of simulated trials."""
