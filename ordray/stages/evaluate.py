"""`ordray evaluate`."""

from typing import Any

import numpy as np

from ordray import storage
from ordray.config import Config
from ordray.feedback.labelling import yardstick_of
from ordray.metrics.rewardbench import benchmark
from ordray.models.judge import find_judge
from ordray.pairs.schema import SPLITS
from ordray.reporting.page import write_report
from ordray.stages import judging
from ordray.stages.cluster import connect
from ordray.stages.details import write_details
from ordray.stages.output import claimed, placed
from ordray.stages.scoring import judge_scores
from ordray.stages.study import Study


def evaluate(config: Config) -> dict[str, Any]:
    """All of the data is the test split. The calibration is the model's own, or 1."""
    config = placed(config, "evaluate")
    folder, study = str(config.output), Study(config)
    pairs, against = study.pairs, yardstick_of(config, study.pairs)
    if against == "oracle":
        study.find_oracle(config)
    judge = find_judge(
        config.model.name, "model.name", config.trust_remote_code, config.model.reference, config.loss.beta
    )
    models = study.models | {source.name: source for _, source in judge.terms}
    with claimed(config, "evaluate", study.corpora, models), connect(config):
        study.score_oracles()
        scores, *set_scores = judge_scores(judge, list(study.corpora.values()), study.resolved(config))
        targets = study.targets(np.ones(len(pairs), bool))
        rows = np.flatnonzero(~np.isnan(targets.share))
        table = judging.predictions(pairs, rows, np.full(len(rows), SPLITS.index("test")), scores[rows], targets[rows])
        calibration = judge.source.facts.get("calibration", 1.0)
        metrics = {
            "counts": pairs.counts | {"used": len(rows), "no_label": len(pairs) - len(rows)},
            "against": against,
            **judging.judge(table, calibration),
            "rewardbench": benchmark(pairs, scores[:, 0], scores[:, 1]),
            "sets": judging.judge_sets(study, set_scores, calibration),
        }
        storage.write_table(f"{folder}/predictions.parquet", table)
        storage.write_json(f"{folder}/metrics.json", metrics)
        write_details(study.corpus, folder, [(table, calibration)])
        write_report(folder)
    return storage.read_json(f"{folder}/metrics.json") | {"output": folder}
