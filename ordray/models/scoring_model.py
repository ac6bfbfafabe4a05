"""The models behind a response's score: a reward model, or a policy with its reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ordray.config.training import Loss
from ordray.errors import UserError
from ordray.logs import log
from ordray.models.files.lookup import find_model
from ordray.models.files.source import ModelSource
from ordray.models.files.stored import NO_SIGNAL


@dataclass(frozen=True)
class ScoringModel:
    """A score defined as a weighted sum of frozen models' outputs on the first model's tokens."""

    terms: tuple[tuple[float, ModelSource], ...]
    """Weight and model of each term: 1 for a reward model, or beta and -beta for a policy and its reference."""
    output: Literal["score", "logprob"]
    is_by_token: bool = False
    """True if the sum is divided by the number of response tokens."""

    @property
    def source(self) -> ModelSource:
        return self.terms[0][1]

    @property
    def warnings(self) -> list[str]:
        """Return the reasons not to use this model that its training found."""
        metadata = self.source.metadata
        reasons = metadata.get("warnings", [NO_SIGNAL] if metadata.get("calibration") == 0 else [])
        return [f"Do not rely on {self.source.name}. {reason}" for reason in reasons]

    def scores(self, outputs: Sequence[np.ndarray], starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Combine each term's outputs into scores, given where the responses start and the sequences' lengths."""
        total = np.sum([weight * out.astype(float) for (weight, _), out in zip(self.terms, outputs, strict=True)], 0)
        total += self.source.metadata.get("score_bias", 0) if self.output == "score" else 0
        return total / response_tokens(starts, lengths) if self.is_by_token else total

    def mean_and_std(self) -> tuple[float, float]:
        """Return the mean and standard deviation of the held-out scores. Raises UserError if none are stored."""
        if not self.source.metadata.get("score_std"):
            raise UserError(
                f"{self.source.name} stores no spread of scores to standardise by: ordray did not export it, an "
                "earlier one did, or all its scores are equal. Use its raw scores."
            )
        return self.source.metadata["score_mean"], self.source.metadata["score_std"]


def response_tokens(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Count each response's tokens that have a log-probability, at least 1. A sequence's first token has none."""
    return np.maximum(lengths - np.maximum(starts, 1), 1)


def find_scoring_model(
    name: str,
    key: str,
    trust_remote_code: bool,
    reference: str | None = None,
    loss: Loss | None = None,
    revisions: Mapping[str, str] = {},
) -> ScoringModel:
    """Look up a reward model, or a policy with its reference, and log the warnings that it carries.

    `key` is the config key that named it. A policy needs a `reference` and its `loss`, unless ordray trained it and
    stored them. `revisions` pins models by name.
    """
    source = find_model(name, key, trust_remote_code, revisions.get(name))
    model = ScoringModel(((1.0, source),), "score")
    for warning in model.warnings:
        log.warning("%s", warning)
    if source.is_scorer and not (reference and source.writes_text):
        return model
    trained_with = None if reference else source.metadata.get("reference_revision")
    reference = reference or source.metadata.get("reference")
    if beta := source.metadata.get("beta"):
        loss = Loss(beta=beta, length_normalize=source.metadata.get("length_normalize", False))
    if reference is None or loss is None:
        hint = " To evaluate a policy, set model.kind=dpo and model.reference." if key == "model.name" else ""
        raise UserError(
            f"{key}: {name} gives no score. Use a reward model (see docs/models.md) or a finished run.{hint}"
        )
    reference_model = find_reference(reference, source, trained_with or revisions.get(reference))
    if trained_with not in (None, reference_model.revision):
        raise UserError(
            f"{reference} has changed since {name} was trained against it. Set model.reference to the old one."
        )
    if trained_with:
        reference_model = reference_model.first_layers(source.metadata.get("reference_layers"))
    return ScoringModel(((loss.beta, source), (-loss.beta, reference_model)), "logprob", loss.is_by_token)


def find_reference(name: str, policy: ModelSource, revision: str | None = None) -> ModelSource:
    """Look up a DPO reference model. Raises UserError unless the policy is causal and has all of its vocabulary."""
    if not policy.causal:
        raise UserError(f"DPO needs a causal language model, and {policy.name} is an encoder. Change model.name.")
    reference = find_model(name, "model.reference", policy.trust_remote_code, revision)
    if reference != policy and not reference.tokenizer().get_vocab().items() <= policy.tokenizer().get_vocab().items():
        raise UserError(f"model.reference: {name} has another vocabulary than {policy.name}. They must share one.")
    return reference
