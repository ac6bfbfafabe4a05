"""`ordray audit`. Without `audit.suspects` it starts no Ray and loads no model."""

from dataclasses import replace

from ordray import storage
from ordray.cache.corpus import read_corpus
from ordray.commands import Result
from ordray.config import Config, override
from ordray.data.options import ReadOptions
from ordray.data.turns import shortened
from ordray.data.types import Votes
from ordray.evaluation.audit.decision import decide
from ordray.evaluation.audit.findings import Suspects, build_audit, judgements
from ordray.evaluation.audit.suspects import Features, find_suspects
from ordray.outputs.details import write_csv, write_raters
from ordray.outputs.folder import File, Folder, with_folders
from ordray.outputs.ownership import data_among, own_files
from ordray.reporting.page import write_report
from ordray.runs.claiming import writing_output
from ordray.runs.inputs import Inputs, read_inputs

_SHOWN_SUSPECTS = 50


def audit(user_config: Config) -> Result:
    """Check the votes and each rater, and write audit.json, the rater tables and the report."""
    config = with_folders(user_config, "audit")
    if config.audit.suspects:
        head = override(config, {"model.tuning": "head", "model.kind": "reward"})
        inputs = read_inputs(config, [head], with_sets=False)
        inputs = replace(inputs, runs=(head,)).with_models({config.model.name: inputs.find(config.model.name)})
    else:
        inputs = Inputs(config, read_corpus(config.data, config.cache, False, ReadOptions(data_among)), sets={})
    pairs = inputs.pairs
    votes = judgements(inputs.pairs, config.data.name, config.labels.exclude_raters)
    with writing_output(inputs, "audit") as folder:
        tables = write_raters(pairs, folder)
        findings = build_audit(inputs.corpus, votes, tables["raters"], config.labels.exclude_raters)
        if excluded := len(config.labels.exclude_raters):
            findings["notes"].append(f"The figures leave out the {excluded:,} raters of labels.exclude_raters.")
        elif findings["exclude_raters"]:
            findings["notes"].append(
                "Doubtful raters lower the figures. An audit with labels.exclude_raters leaves them out."
            )
        if File.SUSPECTS in own_files(folder):
            storage.remove(folder / File.SUSPECTS)
        if config.audit.suspects:
            findings["suspects"] = _write_suspects(inputs, votes, folder)
        findings = {**decide(findings, config, pairs.has_texts), **findings}
        storage.write_json(folder / File.DETAILS, {"layout": pairs.layout, "reading": pairs.reading, **tables})
        storage.write_json(folder / File.AUDIT, findings)
        write_report(folder.path)
    return {**findings, **tables, "output": folder.path}


def _write_suspects(inputs: Inputs, votes: Votes, folder: Folder) -> Suspects:
    """Compute the model's features, and write the most doubted pairs to suspects.csv if there are any."""
    from ordray.cluster.prepare import prepare, resolver_for
    from ordray.cluster.runtime.this_process import here_or_on_cluster

    config = inputs.config
    with here_or_on_cluster(config):
        prepared = prepare(inputs, resolver_for(inputs))
    head = prepared.resolved(inputs.runs[0])
    tokens = prepared.tokens(head)
    cache = prepared.frozen_cache(head)
    assert cache and config.audit.suspects
    features = Features(cache.get(tokens.sequences.key).values, tokens.sides[0], prepared.groups)
    summary, suspects = find_suspects(inputs.corpus, votes, features, config.audit.suspects, config.seed)
    if suspects:
        write_csv(folder / File.SUSPECTS, suspects)
    for pair in suspects[:_SHOWN_SUSPECTS]:
        pair["prompt"], pair["response_a"], pair["response_b"] = (
            shortened(text, 1500) for text in (pair["prompt"], pair["response_a"], pair["response_b"])
        )
        summary["shown"].append(pair)
    return summary
