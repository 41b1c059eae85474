"""Posterior predictive checks for ordinal nonlinear mixed-effects models."""

from ordcheck.diagnostics.per_record import (
    category_probabilities,
    category_residuals,
    cumulative_probabilities,
    cumulative_residuals,
    quantile_residuals,
    subject_log_likelihood,
)
from ordcheck.diagnostics.quantiles import randomized_quantile_residuals
from ordcheck.diagnostics.run import Options
from ordcheck.errors import OrdcheckError
from ordcheck.fit import Fit
from ordcheck.readers.bambi_model import from_bambi
from ordcheck.readers.effect_laws import MvNormal, Normal
from ordcheck.readers.posterior_only import from_arviz
from ordcheck.readers.pymc_model import from_pymc
