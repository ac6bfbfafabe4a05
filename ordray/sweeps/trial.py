"""One setting of one arm, at one seed."""

import re
from dataclasses import dataclass

from ordray import hashing

Settings = dict[str, object]
"""Values by dotted key."""


@dataclass(frozen=True)
class Trial:
    arm: str
    arm_settings: Settings
    point: Settings
    """The values taken from `sweep.space`."""
    seed: int
    train_size: int | None

    @property
    def name(self) -> str:
        """Readable, safe as a folder's name, and the same in every job."""
        point = [f"{key.rpartition('.')[2]}={_short(value)}" for key, value in self.point.items()]
        readable = re.sub(r"[^\w.=+-]+", "-", "_".join([self.arm, *point]), flags=re.ASCII)[:100].lstrip(".")
        return f"{readable}_seed={self.seed}_{hashing.digest(self.arm, self.point, self.train_size)[:6]}"

    @property
    def settings(self) -> Settings:
        """All in which it may differ from the sweep's config."""
        return self.arm_settings | self.point | {"seed": self.seed, "labels.train_size": self.train_size}

    @property
    def row(self) -> Settings:
        """How a table shows it."""
        return {"trial": self.name, "arm": self.arm, "seed": self.seed, **self.point}

    def __repr__(self) -> str:
        return self.name


def _short(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
