"""The table of objectives: what `loss.name` chooses."""

import numpy as np

from ordray.config import Config
from ordray.config.rules import THREE_LEVELS
from ordray.errors import UserError
from ordray.training import losses
from ordray.training.objectives import ordered_logit, raykar
from ordray.training.objectives.objective import Objective, on_labels


def _check_three_level_scale(config: Config) -> None:
    if config.labels.scale not in ("soft", "binary", *THREE_LEVELS):
        raise UserError("loss.name=rao-kupper knows only wins, losses and ties. Set labels.scale=3-level.")


def _check_three_level_labels(labels: np.ndarray) -> None:
    if not np.isin(labels, (0, 0.5, 1)).all():
        raise UserError("loss.name=rao-kupper needs labels of 0, 0.5 and 1 only. Set labels.scale=3-level.")


OBJECTIVES: dict[str, Objective] = {
    "cross-entropy": Objective(on_labels(losses.cross_entropy)),
    "hinge": Objective(on_labels(losses.hinge, target="margin")),
    "margin": Objective(on_labels(losses.margin_loss, target="margin"), ignores_ties=True),
    "scaled": Objective(on_labels(losses.scaled_loss)),
    "ipo": Objective(on_labels(losses.ipo, beta="beta")),
    "rao-kupper": Objective(
        on_labels(losses.rao_kupper, threshold="tie_threshold"),
        check_config=_check_three_level_scale,
        check_labels=_check_three_level_labels,
    ),
    "ordered-logit": ordered_logit.OBJECTIVE,
    "raykar": raykar.OBJECTIVE,
}
