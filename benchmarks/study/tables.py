"""Shares and tables as Markdown."""

import numpy as np
import pandas as pd


def share_with_error(flags):
    share = flags.astype(float).mean()
    return f"{share:.1%} ± {100 * np.sqrt(share * (1 - share) / len(flags)):.1f}"


def markdown(rows):
    table = pd.DataFrame(rows).fillna("")
    lines = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
