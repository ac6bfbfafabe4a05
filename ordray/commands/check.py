"""`ordray check`: could a policy exploit this reward model?"""

import numpy as np

from ordray import storage
from ordray.cluster.prepare import resolver_for
from ordray.cluster.ray_data import tokenize_on_cluster
from ordray.cluster.runtime.this_process import here_or_on_cluster
from ordray.cluster.scoring import scores_of_tokens
from ordray.commands import Result
from ordray.config import Config, load_config, non_default
from ordray.config.command_line import command, data_settings
from ordray.config.data import Source
from ordray.config.loading import flatten
from ordray.config.resolved import LocatedConfig
from ordray.data.options import ReadOptions
from ordray.data.types import Pairs
from ordray.errors import UserError
from ordray.evaluation.exploits.edits import Wordings
from ordray.evaluation.exploits.findings import Check, conclusion, edit_results, exploits
from ordray.evaluation.exploits.probes import edited_corpus, one_pair_per_prompt
from ordray.evaluation.leaks import seen_in_training, trained_on
from ordray.models.files.source import ModelSource
from ordray.outputs.folder import File, Folder, with_folders
from ordray.outputs.labelled_pairs import write_edits
from ordray.outputs.ownership import read_record
from ordray.reporting.page import write_report
from ordray.runs.claiming import writing_output
from ordray.runs.inputs import read_inputs


def check(user_config: Config) -> Result:
    """Score answers beside edits that make them no better, and write check.json, edits.parquet and the report."""
    config = with_folders(user_config, "check")
    inputs = read_inputs(config, [config], with_sets=False, options=ReadOptions(lists="each"))
    name = config.model.name
    model = inputs.find_scoring(name, "model.name", config.model.reference, config.loss)
    inputs, pairs = inputs.with_models({source.name: source for _, source in model.terms}), inputs.pairs
    seen = seen_in_training(model.source, pairs)
    if (seen | pairs.is_training_only).all():
        raise UserError(f"{name} was trained on every prompt of {config.data.name}. Give data with other prompts.")
    rows = one_pair_per_prompt(pairs, ~seen & ~pairs.is_training_only, config.check.prompts, config.seed)
    edit_sources = model.source.metadata.get("edit_sources", 0)
    automatic: Wordings = "spare" if edit_sources else "usual"
    wordings = automatic if config.check.wordings == "auto" else config.check.wordings
    edited = edited_corpus(inputs.corpus, rows, wordings, config.seed, config.cache)

    with writing_output(inputs, "check") as folder:
        with here_or_on_cluster(config):
            resolved = resolver_for(inputs)(config)
            tokens = tokenize_on_cluster([edited], model.source, resolved)
            scores = scores_of_tokens(model, tokens, resolved)[0]
            sides = tokens.sides[0]
        is_changed = sides[:, 0] != sides[:, 1]
        edits = edit_results(edited, scores, is_changed)
        notes = [_about_training(model.source, pairs, seen)]
        if edit_sources:
            may_know = wordings == "usual" or edit_sources > 1
            notes.append(f"It was trained on edits, {'perhaps in these' if may_know else 'in other'} wordings.")
        read_answers = command(["score"], data_settings(config) | {"oracle.model": name})
        findings = Check(
            decision=conclusion(edits),
            next=_train_with_edits(config, model.source, folder) if exploits(edits) else read_answers,
            model=name,
            prompts=len(np.unique(edited.pairs.prompt_key[is_changed])),
            wordings=wordings,
            edits=edits,
            notes=[*notes, "Passing proves nothing about other exploits: a policy will try far more than these edits."],
            warnings=model.warnings,
        )
        write_edits(folder / File.EDITS, edited, np.flatnonzero(is_changed))
        storage.write_json(folder / File.CHECK, findings)
        write_report(folder.path)
    return {**findings, "output": folder.path}


def _about_training(source: ModelSource, pairs: Pairs, seen: np.ndarray) -> str:
    """Say how far the measured prompts are known to be new to the model. `seen` masks the pairs that were left out."""
    record = trained_on(source)
    if not len(record.pair):
        return "The model does not record its training data, so ordray cannot tell whether it has seen these prompts."
    left_out = f"{len(np.unique(pairs.prompt_key[seen])):,} prompts that the model was trained on are left out."
    if record.prompt.all():
        return left_out
    return f"{left_out} It records only whole pairs, so ordray cannot tell whether it saw the rest with other answers."


def _train_with_edits(config: LocatedConfig, source: ModelSource, folder: Folder) -> str:
    """Return the command that trains the model again with the edits, in its own way if its run is at hand."""
    run = Folder(source.location.removesuffix(f"/{File.MODEL}"))
    record = None if source.on_hub else read_record(run)
    if record and record["command"] in ("train", "sweep"):
        words = [record["command"], run / File.CONFIG]
        trained = load_config(run / File.CONFIG)
        settings: dict[str, object] = {"output": f"{run}-with-edits"}
    else:
        words = ["train"]
        trained = config
        settings = {"model.name": config.model.name} | data_settings(config)
    if (
        not trained.data.sources
    ):  # the keys that say how to read data.path move to a source, or edits would inherit them
        defaults = flatten(Config())
        for key, value in non_default(trained).items():
            if (name := key.removeprefix("data.")) != key and name in Source.model_fields and name != "max_pairs":
                settings |= {key: defaults[key], f"data.sources.pairs.{name}": value}
    return command(words, settings | {f"data.sources.edits{len(trained.data.sources) or ''}": folder / File.EDITS})
