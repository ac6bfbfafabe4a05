"""Which configs are the same work, and share a default output."""

import pytest

import ordray
from ordray.config import load_config
from ordray.config.data import Data
from ordray.config.identity import differences, folder_name
from ordray.config.schema import Dimension, Evaluate, Sweep
from ordray.config.section import Section
from ordray.config.training import Train

SETS = {"ours": {"path": "held.csv", "columns": {"label": "winner"}}}
DIFFERENT_WORK = [
    {"data.path": "pairs.jsonl"},
    {"data.path": "other.jsonl"},
    {"data.votes": "pairs.jsonl"},
    {"data.path": "pairs.jsonl", "seed": 3},
    {"data.path": "pairs.jsonl", "data.columns.id": None},
    {"data.path": "pairs.jsonl", "labels.scale": [0, 0.5, 1]},
    {"data.path": "pairs.jsonl", "evaluate.sets": SETS},
    {"data.path": "pairs.jsonl", "evaluate.sets": {"ours": "other.csv"}},
    {"data.path": "pairs.jsonl", "sweep.space": {"train.lr": {"loguniform": [1e-5, 1e-3]}}},
    {"data.path": "pairs.jsonl", "sweep.space": {"train.lr": [1e-5, 1e-3]}},
    {"data.sources": {"old": "pairs.jsonl", "new": "other.jsonl"}},
    {"data.sources": {"old": "pairs.jsonl", "new": {"path": "other.jsonl", "weight": 2}}},
    {"data.sources": {"old": "pairs.jsonl", "new": "other.jsonl"}, "evaluate.sets": SETS},
    {"data.path": "pairs.jsonl", "evaluate.sets": {"ours": {"sources": {"old": "held.csv"}}}},
]


class LaterData(Data):
    later_key: str = "best-first"


class LaterTrain(Train):
    later_key: int | None = None


class LaterEvaluate(Evaluate):
    sets: dict[str, LaterData] = {}  # noqa: RUF012


class LaterDimension(Dimension):
    later_key: int | None = None


class LaterSweep(Sweep):
    space: dict[str, LaterDimension] = {}  # noqa: RUF012


class Later(Section):
    port: int = 8000


class LaterConfig(ordray.Config):
    data: LaterData = LaterData()
    train: LaterTrain = LaterTrain()
    evaluate: LaterEvaluate = LaterEvaluate()
    sweep: LaterSweep = LaterSweep()
    later: Later = Later()


def name_of(settings, overrides=()):
    return folder_name(load_config(settings, overrides), "train")


def test_different_work_gets_different_folders():
    assert len(set(map(name_of, DIFFERENT_WORK))) == len(DIFFERENT_WORK)


@pytest.mark.parametrize("settings", DIFFERENT_WORK)
def test_a_folder_stays_when_keys_are_added_or_more_work_is_asked_for(settings):
    later = LaterConfig.model_validate(load_config(settings).model_dump())
    assert folder_name(later, "train") == name_of(settings)
    same_work = ["sweep.seeds=9", "sweep.arms.soft={}", "train.workers=2", "train.epochs=2", "cache=elsewhere"]
    assert name_of(settings, same_work) == name_of(settings)


def test_a_grid_has_one_folder_however_its_values_are_spelt():
    in_python = name_of({"sweep.space": {"train.lr": [1e-3, 0.03], "labels.drop_ties": [True]}})
    assert name_of(None, ["sweep.space={train.lr: [1e-3, 3.0e-2], labels.drop_ties: [true]}"]) == in_python


def test_keys_that_say_how_to_read_are_left_to_the_pairs_fingerprint():
    stored = load_config({"data.sources": {"old": "a.csv"}, "evaluate.sets": SETS})
    told = ["data.rater_columns=[x]", "data.sources.old.columns.label=y", "evaluate.sets.ours.label_range=[1, 7]"]
    assert not differences(stored, load_config(stored, told))
    for other in ("data.model_raters=[x]", "data.sources.old.weight=2", "data.test=0.3", "evaluate.sets.more=b.csv"):
        assert len(differences(stored, load_config(stored, [other]))) == 1
