"""How earlier responses bear on a subject's later records: by lags, and by dropout."""
