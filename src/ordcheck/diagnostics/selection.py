"""Columns that give responses away. Cells made by those would show misfit in a correct model."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ordcheck.errors import OrdcheckError
from ordcheck.fit import Fit
from ordcheck.model.design import lagged_columns
from ordcheck.model.partitions import count, determines, joint_codes
from ordcheck.readers.history.lagged import lag_test

_UNUSUAL_RESPONSES = 20  # outside the commonest category: no column matches so many by luck


def require_no_outcome(fit: Fit, name: str) -> None:
    """Refuse to group records by their own response, or by whether their subject left."""
    if _is_response(fit, name):
        raise OrdcheckError(
            f"by={name!r} is the response, or a recoding of it. Records that are chosen by "
            "their response differ from any model's predictions; leave it out."
        )
    if _tells_who_left(fit, name):
        raise OrdcheckError(
            f"by={name!r} tells who left early, which depends on the responses. Records that "
            "are chosen so differ from any model's predictions; leave it out."
        )


def follows_history(fit: Fit, name: str) -> bool:
    """Tell whether a column is made from earlier responses, or follows from them."""
    records, design = fit.records, fit.design
    if name in (*design.lagged, *lagged_columns(design.inputs)):
        return True
    if name in (records.time, *design.covariates, *design.subject_columns):
        return False
    return lag_test(records)(records.column(name))


def _is_response(fit: Fit, name: str) -> bool:
    records = fit.records
    is_beyond_luck = len(records) - np.bincount(records.y).max() >= _UNUSUAL_RESPONSES
    is_recoding = name in fit.design.response_columns and name not in fit.covariates
    return name == records.response or bool(is_recoding and is_beyond_luck)


def _tells_who_left(fit: Fit, name: str) -> bool:
    records = fit.records
    if fit.population_level != "on_study" or name in (records.time, *fit.covariates):
        return False
    times, column = records.require_times(), records.column(name)
    end = pd.Series(times).groupby(records.subject).transform("max").to_numpy()
    n_records = np.bincount(records.subject)[records.subject]
    follow_ups = joint_codes([end, times == end], len(end)), n_records
    shared = (x for x in follow_ups if count(x) < len(records.subjects) / 2)
    return not determines(times, column) and any(determines(x, column) for x in shared)
