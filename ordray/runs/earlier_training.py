"""Finding what a model has trained on, in all of its rounds."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow.parquet as pq

from ordray import storage
from ordray.cache.corpus import read_corpus
from ordray.config import load_config
from ordray.data.options import ReadOptions
from ordray.data.splits import Splitter
from ordray.data.types import SPLITS, Pairs
from ordray.errors import UserError
from ordray.evaluation.trained_on import TextHashes
from ordray.logs import log
from ordray.models.files import stored
from ordray.models.files.source import ModelSource
from ordray.outputs import migrate
from ordray.outputs.folder import File, Folder
from ordray.outputs.ownership import data_among, read_record

_CHECKPOINT = re.compile(r"/checkpoints/step-\d+$")
_MODEL = re.compile(r"(/model)?(/adapter)?$")


def trained_on(models: Mapping[str, ModelSource], cache: str) -> TextHashes:
    """Return what any of the models, keyed by the names that they were asked for by, is known to have trained on."""
    records = [_record(name, source, cache) for name, source in models.items()]
    bases = {source.base.name: source.base for source in models.values() if source.base}
    if bases:
        records.append(trained_on(bases, cache))
    return TextHashes.union(records)


def _record(name: str, source: ModelSource, cache: str) -> TextHashes:
    """Return one model's record: from its own files, else from the folder of the run that it lies in."""
    may_be_ordrays = "kind" in source.metadata or source.base is not None
    if not may_be_ordrays:
        return TextHashes.union()
    path = storage.absolute(name).rstrip("/")
    own_file = source.training_record()
    own = TextHashes.from_table(pq.read_table(own_file)) if own_file else TextHashes.union()
    if _CHECKPOINT.search(path):
        run = Folder(_CHECKPOINT.sub("", path))
        if storage.exists(f"{run / File.CHECKPOINTS}/{stored.TRAINED}"):
            return own
        return TextHashes.union([own, _from_its_data(run, cache)])  # `own` has only the rounds before
    if own_file:
        return own

    run = Folder(_MODEL.sub("", path, count=1))
    in_the_model = f"{run / File.MODEL}/{stored.TRAINED}"  # which speaks for the adapter within it
    if storage.exists(in_the_model):
        return TextHashes.from_table(storage.read_table(in_the_model))
    return _from_its_data(run, cache)


def _from_its_data(run: Folder, cache: str) -> TextHashes:
    """Return the training pairs of a run that stored no hashes, as far as its data is still there and unchanged."""
    record = read_record(run)
    if record is None or not run.has(File.CONFIG):
        return TextHashes.union()
    data = migrate.data(run)
    try:
        corpus = read_corpus(data, cache, options=ReadOptions(data_among=data_among))
        if corpus.pairs.fingerprint != record["data"]["data.path"]:
            raise UserError(f"{data.name} has changed since, or is now read differently.")
    except UserError as error:
        log.warning("%s does not record what it trained on, so test it only on new prompts. %s", run, error)
        return TextHashes.union()
    return TextHashes.of(corpus).take(np.flatnonzero(_was_in_train_split(run, corpus.pairs)))


def _was_in_train_split(run: Folder, pairs: Pairs) -> np.ndarray:
    """Return a mask of the pairs that a run, or a sweep's exported trial, did not hold out."""
    trial = stored.read_metadata(run / File.MODEL).get("trial")
    if trial:
        run = run.trial(trial)
    if run.has(File.PREDICTIONS):
        held_out = set(storage.read_table(run / File.PREDICTIONS, ["id"])["id"].to_pylist())
        return np.array([name not in held_out for name in pairs.id])
    if run.has(File.CHECKPOINTS):  # it is unfinished
        config = load_config(run / File.CONFIG)
        return Splitter(pairs, config.data).split(config.seed) == SPLITS.index("train")
    return np.ones(len(pairs), bool)
