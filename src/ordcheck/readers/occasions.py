"""When effects can be redrawn from one occasion to the next."""

import numpy as np

from ordcheck.fit import Records
from ordcheck.formula.expr import Array
from ordcheck.partitions import count, determines, joint_codes, visit_numbers


def occasions_are_unbroken(records: Records, occasion: Array) -> bool:
    """Tell whether each occasion is one stretch of its subject's visits."""
    if records.times is None:
        return True
    visit, _ = visit_numbers(records.subject, records.times)
    unit = joint_codes([records.subject, occasion], len(records))
    changes = np.count_nonzero(np.diff(unit[np.argsort(visit)]))
    return determines(visit, unit) and changes + 1 == count(unit)
