"""The win rate: how often a reward model prefers a policy's answer to its reference's, on held-out prompts."""

import posixpath
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ordray import hashing, storage
from ordray.config import Config
from ordray.config.data import listed
from ordray.data.messages import turn
from ordray.data.turns import plain, shortened
from ordray.data.types import Turns
from ordray.errors import BadRow, UserError
from ordray.evaluation import held_out
from ordray.evaluation.results import Generations
from ordray.metrics.uncertainty import wilson
from ordray.models.scoring_model import ScoringModel
from ordray.outputs.folder import File, Folder
from ordray.outputs.ownership import read_record
from ordray.runs.inputs import Inputs

_MAX_EXAMPLES = 3
_LONG_ANSWER_RATIO = 1.2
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
        from ordray.models.generation import answer
        from ordray.models.text_scorer import Conversation, TextScorer

        settings = self.max_length, self.max_new_tokens, self.precision, device
        answers = list(zip(*(answer(source, prompts, *settings) for _, source in self.policy.terms), strict=True))
        oracle = TextScorer(self.oracle, device, precision=self.precision)
        sides = ([[turn("assistant", reply.text)] for reply in both] for both in answers)
        try:
            encoded = oracle.encode(list(map(Conversation, prompts, sides)))
        except BadRow as error:
            raise UserError(f"evaluate.oracle cannot score a prompt: {error}. Use another model.") from None
        scores = oracle.scores([side for pair in encoded for side in pair.sides]).reshape(-1, 2)
        return [
            {"prompt": plain(prompt)}
            | {
                f"{name}_{side}": value
                for side, reply, score in zip(_SIDES, both, scored.tolist(), strict=True)
                for name, value in zip(("response", "tokens", "finished", "score"), (*reply, score), strict=True)
            }
            for prompt, both, scored in zip(prompts, answers, scores, strict=True)
        ]


def held_out_prompts(inputs: Inputs, run: Folder) -> list[Turns]:
    """Return up to `evaluate.generations` of the run's distinct test prompts, those with the lowest hashes."""
    tested = set(held_out.part(storage.read_table(run / File.PREDICTIONS), "test")["id"].to_pylist())
    pairs, by_hash = inputs.pairs, dict[str, Turns]()
    for texts in inputs.corpus.texts(np.flatnonzero([name in tested for name in pairs.id] & pairs.has_prompt)):
        by_hash |= {hashing.digest(prompt): prompt for prompt in texts["prompt"].to_pylist()}
        by_hash = dict(sorted(by_hash.items())[: inputs.config.evaluate.generations])
    if not by_hash:
        raise UserError("evaluate.generations needs prompts, and the test pairs have none. Set data.columns.prompt.")
    return list(by_hash.values())


def summary(table: pa.Table, oracle: str, made_labels: bool) -> Generations:
    """Summarise generations.parquet as a win rate with its interval, lengths, examples and warnings.

    `made_labels` says whether this oracle also made the training labels.
    """
    margin = table["score_a"].to_numpy() - table["score_b"].to_numpy()
    same = table["response_a"].to_numpy() == table["response_b"].to_numpy()
    rate = float((1 + np.where(same, 0, np.sign(margin))).mean() / 2)
    low, high = wilson(np.array(rate), np.array(len(table)))
    tokens = {name: float(table[f"tokens_{side}"].to_numpy().mean()) for side, name in _SIDES.items()}
    unfinished = {name: table[f"finished_{side}"].to_pylist().count(False) for side, name in _SIDES.items()}
    warnings = {
        f"{oracle} also made the training labels, so the win rate rewards fitting its faults. "
        "Set evaluate.oracle to another model too.": made_labels,
        "The policy's answers are much longer than its reference's, which many reward models favour.": (
            tokens["policy"] > _LONG_ANSWER_RATIO * tokens["reference"]
        ),
        "Most answers were cut short. Raise evaluate.max_new_tokens.": sum(unfinished.values()) > len(table),
    }
    shown = table.take(np.argsort(same, kind="stable")[:_MAX_EXAMPLES]).to_pylist()
    return {
        "oracle": oracle,
        "prompts": len(table),
        "win_rate": {"value": rate, "low": float(low), "high": float(high)},
        "same": int(same.sum()),
        "tokens": tokens,
        "unfinished": unfinished,
        "examples": [
            {name: shortened(value) if isinstance(value, str) else value for name, value in row.items()}
            for row in shown
        ],
        "warnings": [text for text, applies in warnings.items() if applies],
    }


def made_the_labels(oracle: ScoringModel, inputs: Inputs, trained: Config) -> bool:
    """Return whether this oracle made the training labels, in the run or in the `ordray label` that wrote its data."""
    used = inputs.oracles.get(trained.oracle.model or "") if trained.labels.source in ("auto", "oracle") else None
    sections = (inputs.config.data, *inputs.config.data.sources.values())
    files = [path for section in sections for path in listed(section.path) if path.endswith(File.LABELS)]
    records = filter(None, (read_record(Folder(posixpath.dirname(storage.absolute(path)))) for path in files))
    labellers = [used and used.source.revision, *(rev for record in records for rev in record["models"].values())]
    return oracle.source.revision in labellers
