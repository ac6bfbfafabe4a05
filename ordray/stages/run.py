"""One run, alone or as a trial of a sweep: from a config to a job, and from its outcome to stored results."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ordray import chance, storage
from ordray.config import Config
from ordray.errors import UserError
from ordray.feedback import labelling
from ordray.metrics.quality import Targets, fit_calibration
from ordray.models.source import FACTS
from ordray.pairs.schema import SPLITS
from ordray.pairs.splits import Splitter
from ordray.reporting.card import model_card
from ordray.stages import judging
from ordray.stages.cache import OutputCache
from ordray.stages.drawing import draw_labels
from ordray.stages.study import Study
from ordray.training.job import Job, Outcome

Launcher = Callable[[Job, OutputCache | None], Outcome]

_WATCHED_PAIRS = 1024


@dataclass(frozen=True)
class Labelled:
    """The pairs that are trained on."""

    rows: np.ndarray
    labels: np.ndarray
    """A row for each pair and a column for each epoch that has its own."""
    left_out: dict[str, int]


class Runner:
    """Makes any number of runs of one study."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.splitter = Splitter(study.pairs, study.config.data)

    def check(self, config: Config) -> None:
        """Find what mistakes can be found before a cluster is started: all in labels that no model has to make."""
        self.splitter.split(config.seed)
        self.study.find_models(config)
        if not (config.oracle.model and labelling.source_of(config, self.study.pairs) == "oracle"):
            self._labelled(config, np.zeros(len(self.study.pairs), bool), on_ray=False)

    def training_set(self, config: Config, on_ray: bool = False) -> Labelled:
        sides = self.study.encoding(config).sides[0]
        return self._labelled(config, sides[:, 0] == sides[:, 1], on_ray)

    def _labelled(self, config: Config, identical: np.ndarray, on_ray: bool) -> Labelled:
        pairs, settings = self.study.pairs, config.labels
        training = self.splitter.split(config.seed) == SPLITS.index("train")
        shares = labelling.shares_of(config, pairs, self.study.oracle_margin(config), training)
        labels = draw_labels(pairs, np.where(training, shares, np.nan), config, config.train.epochs, on_ray)
        rows = np.flatnonzero(training & ~identical)
        # The margin loss has no use for ties. Where each epoch has its own, they stay and cost nothing.
        kept = labelling.usable(
            labels[rows, 0], settings.drop_ties or (config.loss.name == "margin" and not settings.resample)
        )
        rows, left_out = rows[kept.rows], {"identical": int((training & identical).sum())} | kept.left_out
        if not len(rows):
            reasons = ", ".join(f"{count} {reason}" for reason, count in left_out.items() if count)
            raise UserError(
                f"The train split is empty: every pair was left out ({reasons}). "
                "Raise data.max_length if they are identical; otherwise change `labels`."
            )
        if config.loss.name == "rao-kupper" and not np.isin(labels[rows], (0, 0.5, 1)).all():
            raise UserError("loss.name=rao-kupper needs labels of 0, 0.5 and 1 only. Set labels.scale=3-level.")
        picked = rows[labelling.pick(labels[rows, 0], pairs.key[rows], settings, config.seed)]
        return Labelled(picked, labels[picked], left_out | {"not_picked": len(rows) - len(picked)})

    def held_out(self, seed: int) -> tuple[np.ndarray, np.ndarray, Targets]:
        """Each pair's split, the rows of the held-out pairs that have a target, and all targets."""
        split = self.splitter.split(seed)
        targets = self.study.targets(split == SPLITS.index("train"))
        rows = np.flatnonzero((split != SPLITS.index("train")) & ~np.isnan(targets.share))
        for name in SPLITS[1:]:
            if not (split[rows] == SPLITS.index(name)).any():
                raise UserError(
                    f"The {name} split of seed {seed} is empty: none of its pairs has a target. Raise data.{name}."
                )
        return split, rows, targets

    def run(self, config: Config, folder: str, export: bool, launch: Launcher, on_ray: bool) -> dict[str, Any]:
        """Train, then write predictions.parquet and, last, metrics.json. `config` is resolved."""
        study, pairs = self.study, self.study.pairs
        split, held, targets = self.held_out(config.seed)
        trained = self.training_set(config, on_ray)
        encoding = study.encoding(config)
        sides, *set_sides = encoding.sides
        validation = held[split[held] == SPLITS.index("validation")]
        watched = validation[chance.uniform(pairs.key[validation], 0, "watched").argsort()[:_WATCHED_PAIRS]]
        job = Job(
            config=config,
            source=study.models[config.model.name],
            sequences=encoding.sequences,
            train=sides[trained.rows],
            keys=pairs.key[trained.rows],
            labels=trained.labels.T,
            watched=sides[watched],
            watched_targets=targets[watched],
            wanted=np.unique(np.concatenate([sides[held], *set_sides])),
            folder=folder,
            export=export,
            reference=study.reference(config),
        )
        outcome = launch(job, study.frozen(config))
        scores = np.full(len(encoding.sequences), np.nan)
        scores[job.wanted] = outcome.scores
        calibration = fit_calibration(judging.margins(scores[sides[validation]]), targets[validation])
        predictions = judging.predictions(pairs, held, split[held], scores[sides[held]], targets[held])
        untargeted = int((split != SPLITS.index("train")).sum()) - len(held)
        left_out = trained.left_out | {"no_label": trained.left_out["no_label"] + untargeted}
        metrics = {
            "counts": pairs.counts | {"used": len(trained.rows) + len(held)} | left_out,
            "training": self._training_facts(config, split, trained) | {"cut": int(encoding.cut[0].sum())},
            "against": labelling.yardstick_of(study.config, pairs),
            **judging.judge(predictions, calibration),
            "sets": judging.judge_sets(study, [scores[each] for each in set_sides], calibration),
            "curve": outcome.curve,
            "speed": outcome.speed,
            "warnings": _warnings(config, trained, calibration),
        }
        if export:
            facts = storage.read_json(f"{folder}/model/{FACTS}")
            card = model_card(config, metrics, facts, job.source.on_hub)
            storage.write_bytes(f"{folder}/model/README.md", card.encode())
            storage.write_json(f"{folder}/model/{FACTS}", facts | {"calibration": calibration})
        storage.write_table(f"{folder}/predictions.parquet", predictions)
        storage.write_json(f"{folder}/metrics.json", metrics)
        storage.remove(f"{folder}/checkpoints")
        return storage.read_json(f"{folder}/metrics.json")

    def _training_facts(self, config: Config, split: np.ndarray, trained: Labelled) -> dict[str, Any]:
        source = labelling.source_of(config, self.study.pairs)
        margin, training = self.study.oracle_margin(config), split == SPLITS.index("train")
        return {
            "pairs": len(trained.rows),
            "source": source,
            "temperature": labelling.temperature_of(config, margin, training) if source == "oracle" else None,
            "ties": float((trained.labels == 0.5).mean()),
            "histogram": labelling.histogram(trained.labels),
            "lr": config.train.lr,
            "precision": config.train.precision,
        }


def _warnings(config: Config, trained: Labelled, calibration: float) -> list[str]:
    warnings = []
    if (trained.labels == 0.5).all():
        warnings.append(
            "Every training label is a tie, so the scores collapse to a constant and cross-entropy to ln 2."
        )
    elif calibration == 0:
        warnings.append("The margins say nothing about the validation pairs: the calibration factor is 0.")
    if config.labels.drop_ties and not trained.left_out["tie"] and ((trained.labels % 1) != 0).any():
        warnings.append(
            "labels.drop_ties left out no pair, as no label is exactly 0.5. "
            "To drop those near it, set labels.scale=3-level and labels.rounding=nearest."
        )
    return warnings
