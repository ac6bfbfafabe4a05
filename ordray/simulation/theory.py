"""Numerical checks of why finer labels train better models (Liu, Pan, Chen and Li; Carpenter)."""

from itertools import permutations
from typing import TypedDict

import numpy as np
from scipy.optimize import linprog
from scipy.special import expit

from ordray.errors import UserError
from ordray.labels.scales import ROUNDING_ERROR, SCALES, Scale, sample_labels, scale_levels
from ordray.simulation.regression import Arms, Problem, carpenter_arms, distillation_arms

REPEATS = 32
RADEMACHER_DRAWS = 4000
COMPARED_SCALES: dict[str, Scale] = {
    "soft": "soft",
    "5-level": "5-level",
    "quarters": (0, 0.25, 0.5, 0.75, 1),
    "3-level": "3-level",
    "binary": "binary",
}


class Mean(TypedDict):
    mean: float
    standard_error: float


class NamedMean(Mean):
    name: str


class Complexity(NamedMean):
    above_soft: Mean


class Finer(TypedDict):
    scale: str
    than: str
    of_shares: float
    """Fraction of the tested shares at which `scale` is finer than the scale `than`."""


class Simulation(TypedDict):
    """Contents of simulation.json."""

    seed: int
    repeats: int
    carpenter: list[NamedMean]
    distillation: list[NamedMean]
    rademacher: list[Complexity]
    finer: list[Finer]


def simulate(seed: int = 0) -> Simulation:
    """Run every check of the theory on data drawn from `seed`."""
    random = np.random.default_rng(seed % 2**64)
    problems = [Problem.draw(random) for _ in range(REPEATS)]
    return {
        "seed": seed,
        "repeats": REPEATS,
        "carpenter": _mean_errors(problems, carpenter_arms),
        "distillation": _mean_errors(problems, distillation_arms),
        "rademacher": rademacher(random),
        "finer": _compare_scales(),
    }


def rademacher(random: np.random.Generator) -> list[Complexity]:
    """Estimate each named scale's Rademacher complexity under cross-entropy, for 256 linear models of norm 2.

    All scales use the same draws, so `above_soft` has a far smaller standard error than the means themselves.
    """
    pairs = 32
    features = 4
    models = random.normal(size=(features, 256))
    models *= 2 / np.linalg.norm(models, axis=0)
    maxima: dict[str, list[float]] = {name: [] for name in SCALES}
    for _ in range(RADEMACHER_DRAWS):
        margin = random.normal(size=(pairs, features)) @ models / np.sqrt(features)
        share, keys = expit(margin[:, 0]), random.integers(2**63, size=pairs)  # the first model is the truth
        signs = random.choice([-1, 1], pairs) / pairs
        loss_of_zeros = signs @ np.logaddexp(0, margin)
        for name, draws in maxima.items():
            signed_loss = loss_of_zeros - (signs * sample_labels(share, name, keys=keys)) @ margin
            draws.append(np.ptp(signed_loss) / 2)  # the mean of the maxima for these signs and for their opposites
    return [
        {"name": name, **_mean(draws), "above_soft": _mean(np.subtract(draws, maxima["soft"]))}
        for name, draws in maxima.items()
    ]


def is_finer(x: Scale, y: Scale, p: float) -> bool:
    """Return whether, at the share `p`, unbiased resampling of scale x's label can give scale y's label."""
    (from_levels, from_chances), (to_levels, to_chances) = _distribution(x, p), _distribution(y, p)
    # The unknowns are the chances of going from each of x's levels to each of y's.
    from_identity = np.eye(len(from_levels))
    to_identity = np.eye(len(to_levels))
    sums_to_one = np.kron(from_identity, np.ones(len(to_levels)))
    unbiased = np.kron(from_identity, to_levels)
    gives_y = np.kron(from_chances, to_identity)
    solution = linprog(
        np.zeros(sums_to_one.shape[1]),
        A_eq=np.vstack([sums_to_one, unbiased, gives_y]),
        b_eq=np.concatenate([np.ones(len(from_levels)), from_levels, to_chances]),
    )
    return bool(solution.success)


def _distribution(scale: Scale, p: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the levels that a label sampled for the share `p` can take, and their probabilities."""
    levels = scale_levels(scale)
    low, high = (0, 1) if levels is None else levels[[0, -1]]
    if not low <= p <= high:
        raise UserError(f"A share of {p:g} has no unbiased label on a scale that runs from {low:g} to {high:g}.")
    if levels is None:
        return np.array([p]), np.ones(1)
    chances = np.array([np.interp(p, levels, one_hot) for one_hot in np.eye(len(levels))])
    return levels[chances > ROUNDING_ERROR], chances[chances > ROUNDING_ERROR]


def _compare_scales() -> list[Finer]:
    """Return, for each ordered pair of scales, the fraction of a grid of shares at which the first is finer."""
    shares = np.linspace(0.02, 0.98, 25)
    return [
        {"scale": x, "than": y, "of_shares": float(np.mean([is_finer(fine, coarse, p) for p in shares]))}
        for (x, fine), (y, coarse) in permutations(COMPARED_SCALES.items(), 2)
    ]


def _mean_errors(problems: list[Problem], arms: Arms) -> list[NamedMean]:
    """Return each arm's held-out KL divergence, as a mean over the problems with its standard error."""
    errors = [{name: problem.error(labels) for name, labels in arms(problem).items()} for problem in problems]
    return [{"name": name, **_mean([repeat[name] for repeat in errors])} for name in errors[0]]


def _mean(values: list[float] | np.ndarray) -> Mean:
    return {"mean": float(np.mean(values)), "standard_error": float(np.std(values, ddof=1) / np.sqrt(len(values)))}
