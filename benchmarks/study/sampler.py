"""Hamiltonian Monte Carlo for the study's models, fast enough for thousands of fits.

Priors: ordered Normal(0, 5) cutpoints; Normal(0, 5) emax, hazard and by default coefficients;
HalfNormal(2.5) sd_b; HalfNormal(1) sd_u; LogNormal(log 20, 1) ed50.

A position holds, in order: the first cutpoint and the log gaps to the next; the coefficients;
log sd_b and the raw b; and with an Emax curve emax, log ed50, a signed sd_u and the standard
normal u / sd_u. The sign spares the sampler the long left tail of log sd_u. A joint
model ends in the hazard's two coefficients instead.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

CHAINS, DRAWS, THIN = 2, 300, 3
WARMUP_WINDOWS = (40, 60, 100)
TARGET_ACCEPTANCE = 0.85
MAX_STEPS = 100

LOCATION_PRIOR_SD = 5.0
SD_B_PRIOR_SCALE, SD_U_PRIOR_SCALE = 2.5, 1.0
LOG_ED50_PRIOR_MEAN = np.log(20.0)

# b = raw * sd_b ** (1 - centring): mostly centred if the records say much about it.
CENTRING, BINARY_CENTRING = 0.7, 0.0

# Reordering sums is safe; assuming finite values is not, since divergences are found by them.
compiled = njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp"})


class Records(NamedTuple):
    y: np.ndarray
    subject: np.ndarray
    terms: np.ndarray  # term, record
    dose: np.ndarray  # empty without an Emax curve
    left: np.ndarray  # empty unless the model is joint; -1 at the final visit
    n_cutpoints: int
    n_subjects: int
    prior_means: np.ndarray  # of the coefficients
    prior_sds: np.ndarray
    centring: float


class Mass(NamedTuple):
    """A mass matrix in which each subject's effects are linked only to the other parameters."""

    root: np.ndarray  # position; zero but at the effects
    inverse: np.ndarray
    shared: np.ndarray  # the positions of the other parameters
    links: np.ndarray  # shared, position: their momenta, from standard normals
    lift: np.ndarray  # shared, position: the inverse mass is diag(inverse) + lift.T @ lift


def sample(model, table, categories, rng):
    """Return each variable's draws, with axes chain, draw and then cutpoint or sorted subject."""
    labels, subject = np.unique(table.subject, return_inverse=True)
    records = Records(
        y=np.array(table.y, dtype=np.int64),
        subject=subject,
        terms=np.array(model.term_values(table), dtype=float),
        dose=np.array(table.dose if model.emax else [], dtype=float),
        left=np.array(table.left if model.joint else [], dtype=np.int64),
        n_cutpoints=categories - 1,
        n_subjects=len(labels),
        prior_means=np.array([model.prior(term)[0] for term in model.terms]),
        prior_sds=np.array([model.prior(term)[1] for term in model.terms]),
        centring=CENTRING if categories > 2 else BINARY_CENTRING,
    )
    starts, mass, step = warm_up(records, rng)
    chains = [run_chain(q, records, mass, step, DRAWS * THIN, False, rng)[0] for q in starts]
    return name_variables(np.stack(chains)[:, THIN - 1 :: THIN], model, records)


def warm_up(records, rng):
    """Return the chains' starting positions, a mass matrix and a step size."""
    q = initial_position(records, rng)
    mass, step = mass_at(q[None], records, linked=False), 0.1
    for length in WARMUP_WINDOWS:
        positions, step = run_chain(q, records, mass, step, length, True, rng)
        q = positions[-1]
        mass = mass_at(positions[length // 2 :: length // 10], records, linked=True)
    positions, step = run_chain(q, records, mass, step, 50 * CHAINS, True, rng)
    return positions[49::50], mass, step


def initial_position(records, rng):
    size = records.n_cutpoints + len(records.terms) + 1 + records.n_subjects
    if not records.dose.size:
        return 0.3 * rng.normal(size=size + 2 * bool(records.left.size))
    q = 0.3 * rng.normal(size=size + 3 + records.n_subjects)
    q[size : size + 3] += [1.0, LOG_ED50_PRIOR_MEAN, 0.5]
    return q


def mass_at(positions, records, linked):
    """Return the negative Hessian as a `Mass`, made positive definite."""
    size, first_b = positions.shape[1], records.n_cutpoints + len(records.terms) + 1
    starts = [first_b, size - records.n_subjects] if records.dose.size else [first_b]
    effects = np.array([np.isin(range(size), s + np.arange(records.n_subjects)) for s in starts])
    shared = np.flatnonzero(~effects.any(axis=0))
    units = (shared[:, None] == np.arange(size)).astype(float)
    # Subjects do not interact, so one step in all of their effects gives the diagonal.
    diagonal = (np.abs(curvature(positions, records, 1.0 * effects)).clip(0.5) * effects).sum(0)
    inverse = effects.any(axis=0) / diagonal.clip(0.5)
    rows = curvature(positions, records, units) * (1 if linked else units)

    rest = rows[:, shared] - (rows * inverse) @ rows.T
    values, vectors = np.linalg.eigh((rest + rest.T) / 2)
    roots = np.sqrt(np.abs(values).clip(0.5))
    links = rows * np.sqrt(inverse) + (vectors * roots) @ units
    lift = (vectors / roots).T @ (units - rows * inverse)
    return Mass(np.sqrt(diagonal), inverse, shared, links, lift)


def name_variables(positions, model, records):
    sizes = [1, records.n_cutpoints - 1, len(model.terms), 1 + records.n_subjects]
    first, log_gaps, beta, intercepts, curve = np.split(positions, np.cumsum(sizes), axis=-1)
    draws = dict(zip(model.coefficients, np.moveaxis(beta, -1, 0), strict=True))
    draws["cutpoints"] = np.concatenate([first, np.exp(log_gaps)], axis=-1).cumsum(axis=-1)
    draws["sd_b"] = np.exp(intercepts[..., 0])
    draws["b"] = intercepts[..., 1:] * np.exp((1 - records.centring) * intercepts[..., :1])
    if model.joint:
        draws["hazard"] = curve
    if model.emax:
        draws["emax"], draws["ed50"] = curve[..., 0], np.exp(curve[..., 1])
        draws["sd_u"], draws["u"] = np.abs(curve[..., 2]), curve[..., 2:3] * curve[..., 3:]
    return draws


@compiled
def run_chain(q, records, mass, step, length, adapt, rng):
    """Return `length` positions and the step size, which is tuned if `adapt`."""
    positions = np.empty((length, q.size))
    logp, gradient = log_density(q, records)
    # A quarter turn suits a near-normal posterior; the Emax curve's has a long, bent ridge.
    longest = 8.0 if records.dose.size else 2.4
    for i in range(length):
        normal = rng.standard_normal(q.size)
        momentum = mass.root * normal
        momentum[mass.shared] = mass.links @ normal
        energy = 0.5 * momentum @ velocity(mass, momentum) - logp
        jittered = step * rng.uniform(0.6, 1.2)  # short steps get through narrow regions
        steps = min(MAX_STEPS, int(rng.uniform(1.2, longest) / jittered) + 1)
        new_q, new_logp, new_gradient = q.copy(), logp, gradient
        for _ in range(steps):
            momentum += 0.5 * jittered * new_gradient
            new_q += jittered * velocity(mass, momentum)
            new_logp, new_gradient = log_density(new_q, records)
            momentum += 0.5 * jittered * new_gradient
        error = 0.5 * momentum @ velocity(mass, momentum) - new_logp - energy
        acceptance = np.exp(-max(error, 0.0)) if np.isfinite(error) else 0.0
        if rng.random() < acceptance:
            q, logp, gradient = new_q, new_logp, new_gradient
        if adapt:
            step *= np.exp(4 * (acceptance - TARGET_ACCEPTANCE) / (i + 10))
        positions[i] = q
    return positions, step


@compiled
def velocity(mass, momentum):
    return mass.inverse * momentum + (mass.lift @ momentum) @ mass.lift


@compiled
def curvature(positions, records, directions):
    """Average the negative Hessian times each direction over positions, by finite differences."""
    total, delta = np.zeros(directions.shape), 1e-5
    for position in positions:
        q = position.copy()
        gradient = log_density(q, records)[1]
        for j, direction in enumerate(directions):
            total[j] += (gradient - log_density(q + delta * direction, records)[1]) / delta
    return total / len(positions)


@compiled
def log_density(q, records):
    """Return the log posterior density, up to a constant, and its gradient."""
    subject, dose = records.subject, records.dose
    at_beta = records.n_cutpoints
    at_b = at_beta + len(records.terms)
    at_emax = at_b + 1 + records.n_subjects
    at_ed50, at_u = at_emax + 1, at_emax + 2
    beta, gradient = q[at_beta:at_b], np.zeros(q.size)

    eta = beta @ records.terms
    b = q[at_b + 1 : at_emax] * np.exp((1 - records.centring) * q[at_b])
    for i in range(eta.size):
        eta[i] += b[subject[i]]
    share = np.empty(dose.size)  # of the maximal effect
    if dose.size:
        ed50 = np.exp(q[at_ed50] + q[at_u] * q[at_u + 1 :])
        for i in range(eta.size):
            share[i] = dose[i] / (dose[i] + ed50[subject[i]])
            eta[i] += q[at_emax] * share[i]

    logp, d_eta = ordinal_density(q[:at_beta], eta, records.y, gradient[:at_beta])
    from_prior = (beta - records.prior_means) / records.prior_sds
    logp -= 0.5 * (from_prior @ from_prior)
    gradient[at_beta:at_b] = records.terms @ d_eta - from_prior / records.prior_sds
    d_b = sum_by_subject(d_eta, records)
    if records.left.size:
        logp += hazard_density(q[at_emax:], b, records, d_b, gradient[at_emax:])
    logp += intercept_prior(q[at_b:at_emax], records.centring, d_b, gradient[at_b:at_emax])
    if dose.size:
        d_u = sum_by_subject(-q[at_emax] * d_eta * share * (1 - share), records)
        logp += curve_prior(q[at_emax:], d_eta @ share, d_u, gradient[at_emax:])
    return logp, gradient


@compiled
def ordinal_density(block, eta, y, gradient):
    """Return the log likelihood plus the cutpoints' log prior, and its derivative in eta.

    The gradient in `block`, the first cutpoint and the log gaps, is written to `gradient`.
    """
    gaps = np.exp(block)
    gaps[0] = block[0]
    cutpoints = np.cumsum(gaps)
    odds_against = np.exp(-cutpoints)
    logp = block[1:].sum() - 0.5 * (cutpoints @ cutpoints) / LOCATION_PRIOR_SD**2
    d_cutpoints, d_eta = -cutpoints / LOCATION_PRIOR_SD**2, np.exp(eta)
    likelihood = 1.0  # a running product saves most of the logarithms
    for i in range(eta.size):
        k, exp_eta = y[i], d_eta[i]
        below = 1 / (1 + exp_eta * odds_against[k - 1]) if k > 0 else 0.0
        above = 1 / (1 + exp_eta * odds_against[k]) if k < block.size else 1.0
        probability = above - below
        d_eta[i] = above + below - 1
        if k > 0:
            d_cutpoints[k - 1] -= below * (1 - below) / probability
        if k < block.size:
            d_cutpoints[k] += above * (1 - above) / probability
        likelihood *= probability
        if likelihood < 1e-200:
            logp += np.log(likelihood)
            likelihood = 1.0
    d_gaps = np.cumsum(d_cutpoints[::-1])[::-1]
    gradient[:] = d_gaps * gaps + 1
    gradient[0] = d_gaps[0]
    return logp + np.log(likelihood), d_eta


@compiled
def hazard_density(block, b, records, d_b, gradient):
    """Return the log likelihood of leaving plus the log prior of `block`, and add to `d_b`."""
    logp, gradient[:] = -0.5 * (block @ block) / LOCATION_PRIOR_SD**2, -block / LOCATION_PRIOR_SD**2
    for left, subject in zip(records.left, records.subject):  # noqa: B905 - Numba has no strict=
        if left >= 0:
            odds = np.exp(block[0] + block[1] * b[subject])
            residual = left - odds / (1 + odds)
            logp += np.log((odds if left else 1.0) / (1 + odds))
            gradient[0] += residual
            gradient[1] += residual * b[subject]
            d_b[subject] += residual * block[1]
    return logp


@compiled
def intercept_prior(block, centring, d_b, gradient):
    """Return the log prior of `block`, log sd_b and the raw b, and write its whole gradient.

    `d_b` is the derivative of the log likelihood in b.
    """
    log_sd, raw = block[0], block[1:]
    scale, precision = np.exp((1 - centring) * log_sd), np.exp(-2 * centring * log_sd)
    squares, sd_square = precision * (raw @ raw), (np.exp(log_sd) / SD_B_PRIOR_SCALE) ** 2
    gradient[0] = (1 - centring) * scale * (d_b @ raw)
    gradient[0] += centring * (squares - raw.size) + 1 - sd_square
    gradient[1:] = scale * d_b - precision * raw
    return (1 - centring * raw.size) * log_sd - 0.5 * (squares + sd_square)


@compiled
def curve_prior(block, d_emax, d_u, gradient):
    """Do as `intercept_prior` for emax, log ed50, the signed sd_u and the standard normal u."""
    emax, log_ed50_offset, sd, raw = block[0], block[1] - LOG_ED50_PRIOR_MEAN, block[2], block[3:]
    gradient[0] = d_emax - emax / LOCATION_PRIOR_SD**2
    gradient[1] = d_u.sum() - log_ed50_offset
    gradient[2] = d_u @ raw - sd / SD_U_PRIOR_SCALE**2
    gradient[3:] = sd * d_u - raw
    squares = (emax / LOCATION_PRIOR_SD) ** 2 + log_ed50_offset**2 + (sd / SD_U_PRIOR_SCALE) ** 2
    return -0.5 * (squares + raw @ raw)


@compiled
def sum_by_subject(values, records):
    sums = np.zeros(records.n_subjects)
    for i in range(values.size):
        sums[records.subject[i]] += values[i]
    return sums
