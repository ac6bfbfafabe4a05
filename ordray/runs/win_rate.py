"""The win rate: how often a reward model prefers a policy's answer to its reference's, on held-out prompts."""

import posixpath
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ordray import hashing, storage
from ordray.config import Config
from ordray.config.data import listed
from ordray.data.messages import turn
from ordray.data.turns import plain, shortened
from ordray.data.types import Turns
from ordray.errors import BadRow, UserError
from ordray.evaluation import run_warnings
from ordray.evaluation.policies.answers import PolicyAnswers
from ordray.evaluation.policies.comparison import compare_policies, mean_over_prompts
from ordray.evaluation.results import Generations
from ordray.metrics.variety import WORDING, wording
from ordray.models.scoring_model import ScoringModel
from ordray.outputs.finished import read_test_predictions
from ordray.outputs.folder import File, Folder
from ordray.outputs.ownership import read_record
from ordray.reporting.words.run_warnings import warning_text
from ordray.runs.inputs import Inputs

if TYPE_CHECKING:
    from ordray.models.generation import Answer

MEASURES = ("score", "kl")
"""What generations.parquet holds beside the answers. A stored file with other measures is made again."""
_MAX_EXAMPLES = 3
_SIDES = {"a": "policy", "b": "reference"}


@dataclass(frozen=True)
class WinRateJob:
    """The models and settings needed to generate and score answers on any node."""

    policy: ScoringModel
    """The DPO policy, together with its reference."""
    oracle: ScoringModel
    max_length: int
    max_new_tokens: int
    precision: str

    def rows(self, prompts: list[Turns], device: str) -> list[dict[str, object]]:
        """Generate and score both models' answers, and return one row of generations.parquet for each prompt.

        A is the policy's answer and B its reference's. Only one model is in memory at a time.
        """
        from ordray.models.text_scorer import Conversation, TextScorer

        answers, divergences = self._answers(prompts, device)
        oracle = TextScorer(self.oracle, device, precision=self.precision)
        conversations = []
        for prompt, both in zip(prompts, answers, strict=True):
            conversations.append(Conversation(prompt, [[turn("assistant", reply.text)] for reply in both]))
        try:
            encoded = oracle.encode(conversations)
        except BadRow as error:
            raise UserError(f"evaluate.oracle cannot score a prompt: {error}. Use another model.") from None
        sequences = [side for pair in encoded for side in pair.sides]
        scores = oracle.scores(sequences).reshape(-1, 2).tolist()

        rows = []
        for prompt, both, both_scores, kl in zip(prompts, answers, scores, divergences, strict=True):
            row: dict[str, object] = {"prompt": plain(prompt)}
            for side, (text, tokens, finished), score in zip(_SIDES, both, both_scores, strict=True):
                row[f"response_{side}"] = text
                row[f"tokens_{side}"] = tokens
                row[f"finished_{side}"] = finished
                row[f"score_{side}"] = score
            rows.append(row | {"kl": kl})
        return rows

    def _answers(self, prompts: list[Turns], device: str) -> tuple[list[tuple["Answer", "Answer"]], list[float]]:
        """Return the policy's and its reference's answer to each prompt, and an estimate of the KL between them."""
        from ordray.models.generation import Writer

        policy, reference = (source for _, source in self.policy.terms)
        writer = Writer(policy, self.max_length, self.max_new_tokens, self.precision, device)
        of_policy = writer.answer(prompts)
        samples = writer.sample(prompts)
        under_policy = [writer.log_probabilities(sample) for sample in samples]
        del writer

        writer = Writer(reference, self.max_length, self.max_new_tokens, self.precision, device)
        of_reference = writer.answer(prompts)
        divergences = []
        for sample, own in zip(samples, under_policy, strict=True):
            log_ratio = writer.log_probabilities(sample).astype(float) - own
            divergences.append(float((np.expm1(log_ratio) - log_ratio).sum()))  # unbiased, and never negative
        return list(zip(of_policy, of_reference, strict=True)), divergences


def held_out_prompts(inputs: Inputs, run: Folder) -> list[Turns]:
    """Return up to `evaluate.generations` of the run's distinct test prompts, those with the lowest hashes."""
    test_ids = set(read_test_predictions(run)["id"].to_pylist())
    is_tested = np.array([name in test_ids for name in inputs.pairs.id])
    by_hash: dict[str, Turns] = {}
    for texts in inputs.corpus.texts(np.flatnonzero(is_tested & inputs.pairs.has_prompt)):
        by_hash |= {hashing.digest(prompt): prompt for prompt in texts["prompt"].to_pylist()}
        by_hash = dict(sorted(by_hash.items())[: inputs.config.evaluate.generations])
    if not by_hash:
        raise UserError("evaluate.generations needs prompts, and the test pairs have none. Set data.columns.prompt.")
    return list(by_hash.values())


def summary(table: pa.Table, oracle: str, made_labels: bool) -> Generations:
    """Summarise generations.parquet as a win rate with its interval, lengths, examples and warnings.

    A is the policy's answer and B its reference's. `oracle` names the model that scored them, and `made_labels` says
    whether it also made the training labels.
    """
    same = table["response_a"].to_numpy() == table["response_b"].to_numpy()
    score_b = table["score_b"].to_numpy()
    score_a = np.where(same, score_b, table["score_a"].to_numpy())  # one text ties with itself, whatever the rounding
    answers = {
        "policy": _policy_answers(table["response_a"].to_pylist(), score_a),
        "reference": _policy_answers(table["response_b"].to_pylist(), score_b),
    }
    policies = compare_policies(answers, baseline="reference")
    differing_first = table.take(np.argsort(same, kind="stable"))
    generations = Generations(
        oracle=oracle,
        prompts=len(table),
        win_rate=policies["policy"].win_rate,
        same=int(same.sum()),
        tokens={name: float(table[f"tokens_{side}"].to_numpy().mean()) for side, name in _SIDES.items()},
        unfinished={name: table[f"finished_{side}"].to_pylist().count(False) for side, name in _SIDES.items()},
        examples=[_with_short_texts(row) for row in differing_first[:_MAX_EXAMPLES].to_pylist()],
        warnings=[],
        policies=policies,
        kl=mean_over_prompts(table["kl"].to_numpy()),
    )
    warnings = run_warnings.about_generations(generations, oracle_made_labels=made_labels)
    return replace(generations, warnings=[warning_text(warning) for warning in warnings])


def _policy_answers(texts: list[str], scores: np.ndarray) -> PolicyAnswers:
    """Return one model's answers, of which each prompt has one."""
    rows = np.arange(len(texts))
    unrated = np.full(len(texts), np.nan)
    return PolicyAnswers(rows, scores, unrated, np.fromiter(map(wording, texts), WORDING), rows)


def _with_short_texts(row: dict[str, object]) -> dict[str, object]:
    return row | {name: shortened(value) for name, value in row.items() if isinstance(value, str)}


def made_the_labels(oracle: ScoringModel, inputs: Inputs, trained: Config) -> bool:
    """Return whether this oracle made the training labels, in the run or in the `ordray label` that wrote its data."""
    labellers = set()  # the models' revisions
    if trained.labels.source in ("auto", "oracle") and trained.oracle.model in inputs.oracles:
        labellers.add(inputs.oracles[trained.oracle.model].source.revision)

    for section in (inputs.config.data, *inputs.config.data.sources.values()):
        for path in listed(section.path):
            if not path.endswith(File.LABELS):
                continue
            record = read_record(Folder(posixpath.dirname(storage.absolute(path))))
            if record:
                labellers.update(record["models"].values())
    return oracle.source.revision in labellers
