"""Numerical checks of why finer labels train better models (Liu, Pan, Chen and Li; Carpenter)."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy.optimize import linprog
from scipy.special import expit

from ordray.documents import flattened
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


@dataclass(frozen=True, kw_only=True)
class Mean:
    mean: float
    standard_error: float


@dataclass(frozen=True, kw_only=True)
class NamedMean:
    name: str
    value: Mean = flattened()


@dataclass(frozen=True, kw_only=True)
class Complexity(NamedMean):
    above_soft: Mean


@dataclass(frozen=True, kw_only=True)
class Finer:
    scale: str
    than: str
    of_shares: float
    """Fraction of the tested shares at which `scale` is finer than the scale `than`."""


@dataclass(frozen=True, kw_only=True)
class Simulation:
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
    return Simulation(
        seed=seed,
        repeats=REPEATS,
        carpenter=_mean_errors(problems, carpenter_arms),
        distillation=_mean_errors(problems, distillation_arms),
        rademacher=rademacher(random),
        finer=_compare_scales(),
    )


def rademacher(random: np.random.Generator) -> list[Complexity]:
    """Estimate each named scale's Rademacher complexity under cross-entropy, for 256 linear models of norm 2.

    A scale is the set of levels that a label can take; "soft" labels are the true probabilities themselves. All scales
    use the same draws, so `above_soft` has a far smaller standard error than the means themselves.
    """
    pairs = 32
    features = 4
    models = random.normal(size=(features, 256))
    models *= 2 / np.linalg.norm(models, axis=0)
    maxima: dict[str, list[float]] = {name: [] for name in SCALES}
    for _ in range(RADEMACHER_DRAWS):
        margin = random.normal(size=(pairs, features)) @ models / np.sqrt(features)
        share = expit(margin[:, 0])  # the probability that A wins, taking the first model as the truth
        keys = random.integers(2**63, size=pairs)  # these fix each pair's random number in `sample_labels`
        signs = random.choice([-1, 1], pairs) / pairs
        # Cross-entropy is softplus(margin) - label * margin, and only its second term depends on the scale.
        loss_of_zeros = signs @ np.logaddexp(0, margin)
        for name, draws in maxima.items():
            labels = sample_labels(share, name, keys=keys)
            signed_loss = loss_of_zeros - (signs * labels) @ margin  # one for each model
            # (max - min) / 2 is the mean of two maxima over the models: for these signs, and for their opposites.
            draws.append(np.ptp(signed_loss) / 2)
    return [
        Complexity(name=name, value=_mean(draws), above_soft=_mean(np.subtract(draws, maxima["soft"])))
        for name, draws in maxima.items()
    ]


def is_finer(x: Scale, y: Scale, p: float) -> bool:
    """Return whether a label on scale x can be resampled, without bias, into one distributed as on scale y.

    A scale is the set of levels that a label can take. Both labels are random, with the expectation `p`.
    """
    from_levels, from_chances = _distribution(x, p)
    to_levels, to_chances = _distribution(y, p)
    # A linear program with no objective. The unknowns are the chances of going from each of x's levels to each of y's.
    from_identity = np.eye(len(from_levels))
    to_identity = np.eye(len(to_levels))
    sums_to_one = np.kron(from_identity, np.ones(len(to_levels)))  # the chances of leaving each level of x
    unbiased = np.kron(from_identity, to_levels)  # from each level of x, the expected new label is that level
    gives_y = np.kron(from_chances, to_identity)  # each level of y is reached with its own chance
    solution = linprog(
        np.zeros(sums_to_one.shape[1]),
        A_eq=np.vstack([sums_to_one, unbiased, gives_y]),
        b_eq=np.concatenate([np.ones(len(from_levels)), from_levels, to_chances]),
    )
    return bool(solution.success)


def _distribution(scale: Scale, p: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the levels that a label sampled for the share `p` can take, and their probabilities."""
    levels = scale_levels(scale)
    low = 0 if levels is None else levels[0]
    high = 1 if levels is None else levels[-1]
    if not low <= p <= high:
        raise UserError(f"A share of {p:g} has no unbiased label on a scale that runs from {low:g} to {high:g}.")
    if levels is None:
        return np.array([p]), np.ones(1)
    chances = np.array([np.interp(p, levels, one_hot) for one_hot in np.eye(len(levels))])
    return levels[chances > ROUNDING_ERROR], chances[chances > ROUNDING_ERROR]


def _compare_scales() -> list[Finer]:
    """Return, for each ordered pair of scales, the fraction of a grid of shares at which the first is finer."""
    shares = np.linspace(0.02, 0.98, 25)
    rows = []
    for scale, other in permutations(COMPARED_SCALES, 2):
        finer_at = [is_finer(COMPARED_SCALES[scale], COMPARED_SCALES[other], p) for p in shares]
        rows.append(Finer(scale=scale, than=other, of_shares=float(np.mean(finer_at))))
    return rows


def _mean_errors(problems: list[Problem], arms: Arms) -> list[NamedMean]:
    """Return each arm's held-out KL divergence, as a mean over the problems with its standard error."""
    errors: dict[str, list[float]] = {}
    for problem in problems:
        for name, labels in arms(problem).items():
            errors.setdefault(name, []).append(problem.error(labels))
    return [NamedMean(name=name, value=_mean(values)) for name, values in errors.items()]


def _mean(values: list[float] | np.ndarray) -> Mean:
    return Mean(mean=float(np.mean(values)), standard_error=float(np.std(values, ddof=1) / np.sqrt(len(values))))
