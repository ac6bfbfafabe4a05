"""The temperature that a calibrated model brings with it, when it serves as an oracle."""

from collections.abc import Mapping

from ordray.config import Config
from ordray.errors import UserError
from ordray.models.scoring_model import ScoringModel


def with_oracle_temperature(config: Config, oracles: Mapping[str, ScoringModel]) -> Config:
    """Return the config with an `auto` temperature replaced by the one that the oracle's calibration stands for.

    `oracles` are the models that make labels or targets, by name. Raise UserError if the calibration is 0.
    """
    name = config.oracle.model
    if name is None or name not in oracles:
        return config
    calibration = oracles[name].source.metadata.get("calibration")
    if calibration == 0:
        raise UserError(
            f"oracle.model: {name} makes no labels, since its calibration is 0: on its validation pairs it did no "
            "better than a coin. Use another oracle, or train it again on more or better labels."
        )
    if calibration is None or config.oracle.temperature != "auto":
        return config
    oracle = config.oracle.model_copy(update={"temperature": 1 / calibration})
    return config.model_copy(update={"oracle": oracle})
