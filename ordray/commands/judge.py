"""`ordray judge`. Only a local judge needs Ray."""

import json

import numpy as np

from ordray import storage
from ordray.cache.contents import note_use
from ordray.cache.verdicts import VerdictCache
from ordray.commands import Result
from ordray.config import Config
from ordray.errors import UserError, redact
from ordray.judging.answers import cached_answers, rater_name, votes_of
from ordray.judging.questions import Form
from ordray.models.source import find_model
from ordray.pairs.ingest.reading import ReadOptions
from ordray.runs.folder import File, with_folders
from ordray.runs.inputs import Inputs, read_inputs
from ordray.runs.record import writing_output

_CHARACTERS_A_TOKEN = 4


def judge(given: Config) -> Result:
    (inputs, cache), settings = _read(given), given.judge
    with writing_output(inputs, "judge") as folder:
        note_use(inputs.config.cache, cache.folder)
        lacking = [each.pair for each in cached_answers(inputs.corpus, settings, cache) if None in each.levels]
        requests, failures = _ask(inputs, np.unique(lacking), cache) if lacking else (0, [])
        cache.merge()
        votes, counts = votes_of(cached_answers(inputs.corpus, settings, cache), inputs.pairs.id, rater_name(settings))
        levels = json.dumps(sorted(Form.of(settings).options.values()))
        with storage.table_writer(folder / File.VOTES, votes.schema, levels=levels) as writer:
            writer.write_table(votes)
    if counts["unanswered"] and settings.max_requests is not None and requests >= settings.max_requests - 1:
        failures.append("judge.max_requests was reached. The same command asks for as many more.")
    found = {"rater": rater_name(settings), "counts": counts, "requests": requests, "failures": failures}
    return {**found, "output": folder.path}


def dry_run(given: Config) -> Result:
    """It sends nothing."""
    inputs, cache = _read(given)
    answers = cached_answers(inputs.corpus, given.judge, cache)
    notes = [f"The questions' tokens are counted at {_CHARACTERS_A_TOKEN} characters each. What is cached is left out."]
    if given.judge.url and not cache.held:
        notes.append(f"A server that turns out to give no probabilities takes {given.judge.samples} times as many.")
    return {
        "requests": sum(each.levels.count(None) for each in answers),
        "tokens": sum(each.levels.count(None) * each.characters for each in answers) // _CHARACTERS_A_TOKEN,
        "assumptions": notes,
    }


def _read(given: Config) -> tuple[Inputs, VerdictCache]:
    if not (name := given.judge.model):
        raise UserError("Set judge.model to a causal language model, or with judge.url to a model that a server has.")
    if given.data.sources:
        raise UserError("A judge votes on one source at a time. Give it as data.path, and the result as its `votes`.")
    config = with_folders(given, "judge")
    inputs = read_inputs(config, [], with_sets=False, options=ReadOptions(lists="any"))
    identity = [redact(given.judge.url or ""), name]
    if not given.judge.url:
        source = find_model(name, "judge.model", config.trust_remote_code, inputs.revisions.get(name))
        if not source.causal or source.is_scorer:
            raise UserError(f"judge.model: {name} writes no text. Give a reward model to `label`, as oracle.model.")
        inputs, identity = inputs.with_models({name: source}), [source.revision]
    cache = VerdictCache(config.cache, [*identity, given.judge.scale])
    cache.load()
    return inputs, cache


def _ask(inputs: Inputs, rows: np.ndarray, cache: VerdictCache) -> tuple[int, list[str]]:
    """The requests that were made, and the commonest causes of those that failed."""
    settings = inputs.config.judge
    if settings.url:
        from ordray.judging.server import Server

        server = Server(settings, cache)
        server.ask(inputs.corpus, rows)
        return server.requests, [f"{count:,} × {cause}" for cause, count in server.failures.most_common(5)]
    from ordray.cluster.judging import judge_on_cluster

    rows = rows[: settings.max_requests and settings.max_requests // 2]
    if len(rows):
        judge_on_cluster(inputs, inputs.models[str(settings.model)], rows, cache)
    return 2 * len(rows), []
