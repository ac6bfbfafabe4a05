"""Folders of sweeps whose trials were not trained: a formula gives each one's skill, and the rest is ordray's own."""

import numpy as np
import pyarrow as pa
from result_folders import curve, details, run, speed, write
from scipy.special import expit

from ordray import load_config, storage
from ordray.documents import to_json
from ordray.evaluation import held_out
from ordray.evaluation.selection import picks_table
from ordray.metrics.selection import Answers, picks
from ordray.outputs.details import write_csv
from ordray.outputs.folder import File, Folder, with_folders
from ordray.sweeps.ledger import Ledger, best_arm, choose
from ordray.sweeps.plan import Plan
from ordray.sweeps.summary import summary, trial_rows, with_decision

PAIRS = 400


def predictions(skill, seed, name="data"):
    """The more skill, the less noise lies on the true margins. Half of the pairs are validation, and half test."""
    truth, length = np.random.default_rng(list(name.encode())).normal(size=(2, PAIRS))
    margin = truth + np.random.default_rng(seed).normal(size=PAIRS) / skill
    target = expit(2 * truth)
    ids = [f"{name}-{index}" for index in range(PAIRS)]
    columns = {"id": ids, "group": ids, "split": ["validation", "test"] * (PAIRS // 2), "subset": [""] * PAIRS}
    columns |= {"score_a": margin, "score_b": np.zeros(PAIRS), "margin": margin}
    columns |= {"target": target, "for_a": 1.0 * (target > 0.5), "for_b": 1.0 * (target < 0.5)}
    return pa.table(columns | {"length_a": np.exp(5 + truth / 2 + length).astype(int) + 1, "length_b": [150] * PAIRS})


def picks_among_answers(skill, seed):
    """A model of this skill picks among 16 rated answers to each of 60 prompts."""
    prompt = np.repeat(np.arange(60), 16)
    gold, length = np.random.default_rng(0).normal(size=(2, len(prompt)))
    score = gold + np.random.default_rng(seed + 1000).normal(size=len(prompt)) / skill
    return picks(Answers(prompt=prompt, group=prompt, gold=gold, score=score, length=gold / 2 + length), seed)


class Planted:
    """A sweep in `folder`. `skill` gives a trial's skill on the data, and `sets` that on each extra, ranked set."""

    def __init__(self, folder, sweep, skill, sets=None):
        settings = {"sweep": sweep, "data": {"path": "votes.csv", "split_seed": 0}, "output": str(folder)}
        self.path = write(folder, "sweep", found=details(), config=settings)
        self.plan = Plan(with_folders(load_config(settings), "sweep"))
        self.ledger = Ledger(Folder(self.path), self.plan.config.sweep.metric, fixed_split=True)
        self.ledger.enter(self.plan.all_trials())
        self.skill = skill
        self.sets = sets or {}

    def run(self, count=None):
        """Finish the next `count` trials, or all."""
        waiting = [trial for trial in self.ledger.trials.values() if self.ledger.status(trial) == "waiting"]
        for trial in waiting[:count]:
            self.run_trial(trial)
        return self

    def run_trial(self, trial):
        folder = self.ledger.folder(trial)
        table = predictions(self.skill(trial), trial.seed)
        measured = held_out.evaluate(table, held_out.calibration_on(held_out.part(table, "validation")))
        end = measured.validation.calibrated_cross_entropy
        metrics = run(curve=curve((0, 0.693), (10, end + 0.02), (20, end + 0.004), (30, end)), speed=speed(30))
        tables = []
        for name, skill in self.sets.items():
            rows = predictions(skill(trial), trial.seed, name)
            tables.append(rows.append_column("set", [[name] * PAIRS]))
            metrics["sets"][name] = to_json(held_out.quality_on(rows, measured.calibration)) | {"subsets": {}}
        if tables:
            storage.write_table(folder / File.SET_PREDICTIONS, pa.concat_tables(tables))
            picked = {name: picks_among_answers(skill(trial), trial.seed) for name, skill in self.sets.items()}
            storage.write_table(folder / File.SELECTION, picks_table(picked))
        storage.write_table(folder / File.PREDICTIONS, table)
        storage.write_json(folder / File.METRICS, metrics | to_json(measured))
        self.ledger.ended(trial)

    def finish(self):
        """Write the files of the finished sweep, and return the content of its summary.json."""
        chosen = choose(self.plan, self.ledger)
        best = best_arm(self.plan, self.ledger, chosen)
        results = summary(self.plan.config, None, self.ledger, chosen, best)  # no arm asks about the pairs
        results = with_decision(results, self.plan.config, self.ledger.folder(next(iter(chosen[best].values()))))
        storage.write_json(self.ledger.output / File.SUMMARY, to_json(results))
        write_csv(self.ledger.output / File.TRIALS_TABLE, trial_rows(self.ledger, chosen))
        return to_json(results)
