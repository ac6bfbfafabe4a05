"""The models behind a response's score: a reward model, or a policy with its reference."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ordray import storage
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
        if "warnings" in metadata:
            reasons = metadata["warnings"]
        elif metadata.get("calibration") == 0:
            reasons = [NO_SIGNAL]
        else:
            reasons = []
        return [f"Do not rely on {self.source.name}. {reason}" for reason in reasons]

    def scores(self, outputs: Sequence[np.ndarray], starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Combine each term's outputs into scores, given where the responses start and the sequences' lengths."""
        weighted = [weight * values.astype(float) for (weight, _), values in zip(self.terms, outputs, strict=True)]
        bias = self.source.metadata.get("score_bias", 0) if self.output == "score" else 0
        total = np.sum(weighted, axis=0) + bias
        if self.is_by_token:
            return total / response_tokens(starts, lengths)
        return total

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
    stored them. `revisions` pins models by name. A score is a weighted sum of terms: a reward model's output, or beta
    times the policy's log-probability less beta times the reference's.
    """
    source = find_model(name, key, trust_remote_code, revisions.get(name))
    reward_model = ScoringModel(terms=((1.0, source),), output="score")
    for warning in reward_model.warnings:
        log.warning("%s", warning)
    # A language model saved with a value head can be either. Giving a reference asks for it as a policy.
    is_asked_for_as_policy = reference and source.writes_text
    if source.is_scorer and not is_asked_for_as_policy:
        return reward_model

    stored = source.metadata  # what ordray saved with a policy that it trained
    if stored.get("beta"):
        loss = Loss(beta=stored["beta"], length_normalize=stored.get("length_normalize", False))
    reference_name = reference or stored.get("reference")
    if reference_name is None or loss is None:
        hint = " To evaluate a policy, set model.kind=dpo and model.reference." if key == "model.name" else ""
        raise UserError(
            f"{key}: {name} gives no score. Use a reward model (see docs/models.md) or a finished run.{hint}"
        )
    if not reference and stored.get("reference_revision"):
        reference_model = _reference_as_in_training(reference_name, source, policy_name=name)
    else:
        reference_model = find_reference(reference_name, source, revisions.get(reference_name)).as_reference_of(source)
    terms = ((loss.beta, source.trained_as("dpo")), (-loss.beta, reference_model))
    return ScoringModel(terms, output="logprob", is_by_token=loss.is_by_token)


def _reference_as_in_training(name: str, policy: ModelSource, policy_name: str) -> ModelSource:
    """Look up the reference at the revision and depth that the policy stores. Raises UserError if it has changed."""
    if os.path.isabs(name) and not storage.exists(name):
        raise UserError(
            f"{policy_name} scores against its reference, which is not at {name}. Put it there, or set "
            "model.reference in `evaluate`."
        )
    revision = policy.metadata["reference_revision"]
    reference = find_reference(name, policy, revision)
    if reference.revision != revision:
        raise UserError(
            f"{name} has changed since {policy_name} was trained against it. Set model.reference to the old one."
        )
    return reference.as_reference_of(policy)


def find_reference(name: str, policy: ModelSource, revision: str | None = None) -> ModelSource:
    """Look up a DPO reference model. Raises UserError unless the policy is causal and has all of its vocabulary."""
    if not policy.causal:
        raise UserError(f"DPO needs a causal language model, and {policy.name} is an encoder. Change model.name.")
    reference = find_model(name, "model.reference", policy.trust_remote_code, revision)
    if reference == policy:
        return reference
    reference_tokens = reference.tokenizer().get_vocab().items()
    policy_tokens = policy.tokenizer().get_vocab().items()
    if not reference_tokens <= policy_tokens:
        raise UserError(f"model.reference: {name} has another vocabulary than {policy.name}. They must share one.")
    return reference
