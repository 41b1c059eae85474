"""The parameters that a level's predictions depend on, and whether their chains have converged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ordcheck._typing import Array
from ordcheck.fit import Fit
from ordcheck.model.draws import Draws
from ordcheck.model.expressions import Parameter, walk

# Vehtari et al. (2021) ask for 1.01 and 400. These are where a finding could change.
_MOST_R_HAT, _LEAST_ESS = 1.05, 100
_MOST_WATCHED = 100  # elements of one variable
_LEAST_DRAWS = 8  # per chain; with fewer, neither measure is defined


@dataclass(frozen=True)
class Parameters:
    """Some posterior variables, as one list of elements."""

    draws: Draws
    names: Sequence[str]

    @classmethod
    def of(cls, fit: Fit) -> Parameters:
        """Return what a new subject's probabilities depend on; failing that, a fitted one's."""
        assert (formula := fit.population.formula if fit.population else fit.fitted)
        roots = fit.population.expressions if fit.population else formula.terms
        sources = {node.source for node in walk(roots) if isinstance(node, Parameter)}
        read = {name for source in sources for name in getattr(source, "variables", [source])}
        return cls(fit.draws, [name for name in fit.draws.variables if name in read])

    @property
    def variables(self) -> Array:
        """The name of each element's variable."""
        return np.repeat(self.names, [self.draws.variables[x].shape[1] for x in self.names])

    def __len__(self) -> int:
        return len(self.variables)

    def at(self, ids: Array) -> Array:
        """Return the values, (draw, element)."""
        columns = [np.asarray(self.draws.variables[name][ids]) for name in self.names]
        return np.concatenate([np.empty((len(ids), 0)), *columns], axis=1)

    def label(self, element: int) -> str:
        """Name an element by its variable and its coordinates."""
        name = str(self.variables[element])
        values, stored = self.draws.variables[name], self.draws.posterior.get(name)
        if values.shape[1] == 1 or stored is None:
            return name
        # The model may order its dims otherwise than the posterior, so look for the value.
        first = stored.isel(chain=0, draw=0)
        value = float(values[0, element - np.argmax(self.variables == name)])
        place = np.unravel_index(np.abs(first.to_numpy() - value).argmin(), first.shape)
        labels = (first[dim].to_numpy()[i] for dim, i in zip(first.dims, place, strict=True))
        return f"{name}[{', '.join(map(str, labels))}]"


class Convergence(NamedTuple):
    """The largest R-hat and the least bulk ESS among the parameters; NaN if they are undefined."""

    r_hat: float
    ess: float
    remark: str
    """Empty, unless those put the findings in doubt."""


def convergence_of(fit: Fit) -> Convergence:
    """Judge the chains of every variable but the subjects' own effects."""
    from arviz_stats.base import array_stats

    (n_chains, n_draws), variables = fit.draws.shape, fit.draws.variables
    latents = fit.population.latents if fit.population else ()
    effects = {x.effect.source for x in latents if isinstance(x.effect, Parameter)}
    r_hats, sizes = dict[str, float](), dict[str, float]()
    for name in variables if n_draws >= _LEAST_DRAWS else ():
        if name in effects or name in fit.integrated:
            continue
        step = -(-variables[name].shape[1] // _MOST_WATCHED)
        values = np.asarray(variables[name][:, :: max(step, 1)]).reshape(n_chains, n_draws, -1)
        if (varies := (values != values[0, 0]).any(axis=(0, 1))).any():
            values = values[..., varies]
            halves = values[:, : n_draws // 2 * 2].reshape(2, n_draws // 2, -1) if n_chains == 1 else values
            with np.errstate(all="ignore"):
                r_hat = array_stats.rhat(halves, chain_axis=0, draw_axis=1)
                sizes[name] = array_stats.ess(values, chain_axis=0, draw_axis=1).min()
            r_hats[name] = np.nan_to_num(r_hat, nan=1, posinf=np.inf).max()
    if not sizes:
        return Convergence(np.nan, np.nan, "")

    r_hat, ess = float(max(r_hats.values())), float(min(sizes.values()))
    signs = []
    if r_hat > _MOST_R_HAT:
        signs.append(f"R-hat is {r_hat:.3g} for {max(r_hats, key=r_hats.__getitem__)}")
    if ess < _LEAST_ESS:
        worst = min(sizes, key=sizes.__getitem__)
        signs.append(f"the effective sample size is {ess:.0f} for {worst}")
    lead = "have not converged" if r_hat > _MOST_R_HAT else "are too short"
    remark = (
        f"The chains {lead}: {', and '.join(signs)}. Sample longer or reparametrise; until then "
        "the verdict is in doubt."
    )
    return Convergence(r_hat, ess, remark if signs else "")
