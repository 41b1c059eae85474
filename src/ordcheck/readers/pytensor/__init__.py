"""Reading PyMC's graph: the only place that knows PyMC and PyTensor."""
