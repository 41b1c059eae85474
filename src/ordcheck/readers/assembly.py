"""The last step of every reader: what is learnt from the formula and the records together."""

from dataclasses import replace

from ordcheck.fit import Fit
from ordcheck.readers.covariates import distinct_inputs, name_covariates
from ordcheck.readers.lags import find_lagged_input

UNSEEN_SUBJECTS = (
    "these subjects are new to the posterior, so it holds no effects for them. "
    "Use the marginal, sequential or held_out level."
)


def complete(fit: Fit) -> Fit:
    """Name the covariates, and refuse the levels that a lagged response would make wrong."""
    if fit.population:
        inputs = distinct_inputs(fit.population.expressions)
    else:
        inputs = distinct_inputs(fit.fitted.terms if fit.fitted else ())
    source, table = name_covariates(fit.records, inputs)
    refusals = dict(fit.refusals)
    lagged = find_lagged_input(fit.records, {n: x.to_numpy(float) for n, x in inputs.items()})
    if lagged:
        reason = (
            f"the predictor {source.get(lagged, lagged)!r} is a lagged response, made from the "
            "subject's previous responses (a Markov element), so it is not independent of them or "
            "of the subject's effects. Use the sequential level, which is exact here"
            + ("." if fit.records.time else ", with time=.")
        )
        refusals = dict.fromkeys(["marginal", "held_out"], reason) | refusals
    covariates = tuple(c for c in dict.fromkeys(source.values()) if c != fit.records.time)
    records = replace(fit.records, table=table)
    return replace(fit, records=records, covariates=covariates, refusals=refusals)
