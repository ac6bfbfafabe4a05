"""How a model is run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ComputePath:
    kernel: str | None = None
    """The attention kernel for packs; without one, batches are padded."""
    trimmed: bool = False
    """The last layer runs only for the tokens that are read."""
    notes: tuple[str, ...] = ()
    """Why each faster way was passed over."""

    def __str__(self) -> str:
        if self.kernel is None:
            return f"padded ({'; '.join(self.notes)})"
        whole = "" if self.trimmed else ", whole last layer"
        return f"packed ({'; '.join([f'{self.kernel} attention{whole}', *self.notes])})"
