"""Reward models and DPO policies from ordinal feedback, on Ray. Whatever is not in `__all__` is internal."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ordray.api import (
        audit,
        check,
        compare,
        demo,
        evaluate,
        inspect,
        judge,
        label,
        report,
        score,
        serve,
        simulate,
        sweep,
        train,
    )
    from ordray.config import Config, load_config
    from ordray.errors import RunError, UserError
    from ordray.labels.scales import nearest_labels, sample_labels
    from ordray.models.reward_model import load_reward_model
    from ordray.training.losses import cross_entropy, hinge, margin_loss, rao_kupper, scaled_loss

__all__ = [
    "Config",
    "RunError",
    "UserError",
    "audit",
    "check",
    "compare",
    "cross_entropy",
    "demo",
    "evaluate",
    "hinge",
    "inspect",
    "judge",
    "label",
    "load_config",
    "load_reward_model",
    "margin_loss",
    "nearest_labels",
    "rao_kupper",
    "report",
    "sample_labels",
    "scaled_loss",
    "score",
    "serve",
    "simulate",
    "sweep",
    "train",
]

# Searched in this order, the quickest to import first.
_PUBLIC_MODULES = ("errors", "config", "api", "labels.scales", "training.losses", "models.reward_model")


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `import ordray` stays quick."""
    if name in __all__:
        for module_name in _PUBLIC_MODULES:
            module = importlib.import_module(f"ordray.{module_name}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'ordray' has no attribute {name!r}")
