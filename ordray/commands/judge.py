"""`ordray judge`. A judge at a URL needs no worker."""

import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ordray import hashing, storage
from ordray.cache.contents import note_use
from ordray.cache.verdicts import VerdictCache
from ordray.cache_layout import VERDICTS
from ordray.commands import Result
from ordray.config import Config
from ordray.errors import UserError, redact
from ordray.judging.questions import Form, Question
from ordray.judging.tally import Answers, answers_to, legacy_levels, rater_name, unclear_warning, votes_of
from ordray.models.source import find_model
from ordray.pairs.ingest.reading import ReadOptions
from ordray.runs.folder import File, with_folders
from ordray.runs.inputs import Inputs, read_inputs
from ordray.runs.record import writing_output

_CHARS_PER_TOKEN = 4


class _Job(NamedTuple):
    """The pairs to judge, and the caches of the judge's replies."""

    inputs: Inputs
    cache: VerdictCache
    legacy_cache: VerdictCache
    """The levels that release 2c94a5c cached for the same judge."""

    def answers(self) -> Iterator[tuple[Question, Answers, bool]]:
        """Yield each question, its cached answers, and whether those come from the earlier release's cache."""
        settings, form = self.inputs.config.judge, Form.of(self.inputs.config.judge)
        for question in form.questions(self.inputs.corpus, np.arange(len(self.inputs.pairs))):
            answers = answers_to(question, form, settings, self.cache)
            earlier = legacy_levels(question, settings, self.legacy_cache) if answers.lacking else []
            yield question, Answers(earlier, [], []) if earlier else answers, bool(earlier)

    def entry(self, cache: VerdictCache) -> str:
        """Return the arguments of `ordray cache` that remove this cache."""
        return f"{cache.folder.removeprefix(f'{self.inputs.config.cache}/')} cache={self.inputs.config.cache}"


def judge(user_config: Config) -> Result:
    """Ask the judge the questions that are not cached yet, then write all its votes to votes.parquet."""
    job, settings = _load_job(user_config), user_config.judge
    with writing_output(job.inputs, "judge") as folder:
        note_use(job.inputs.config.cache, job.cache.folder)
        lacking = [number for number, (_, answers, _) in enumerate(job.answers()) if answers.lacking]
        requests, failures = (_ask_server if settings.url else _ask_model)(job, lacking) if lacking else (0, [])
        job.cache.merge()
        cached = [(answers, is_earlier) for _, answers, is_earlier in job.answers()]
        answers = [replies for replies, _ in cached]
        votes, counts = votes_of(answers, job.inputs.pairs.id, rater_name(settings))
        levels = json.dumps(sorted(Form.of(settings).options.values()))
        with storage.table_writer(folder / File.VOTES, votes.schema, levels=levels) as writer:
            writer.write_table(votes)
    warnings = unclear_warning(answers, job.entry(job.cache))
    if earlier := sum(is_earlier for _, is_earlier in cached):
        warnings.append(
            f"{earlier:,} votes are from the cache of an earlier ordray, and may be wrong: it misread judges that "
            f"explain or reason. To ask again, run `ordray cache {job.entry(job.legacy_cache)}`, then this command."
        )
    if counts["unanswered"] and settings.max_requests is not None and requests >= settings.max_requests - 1:
        failures.append("judge.max_requests was reached. The same command asks for as many more.")
    if not counts["votes"] and not failures:
        failures.append("The judge gave no vote at all.")
    outcome = {"counts": counts, "requests": requests, "warnings": warnings, "failures": failures}
    return {"rater": rater_name(settings), **outcome, "output": folder.path}


def dry_run(config: Config) -> Result:
    """Estimate the requests and tokens that judging would take, without sending anything."""
    lacking = [(len(answers.lacking), len(question.text)) for question, answers, _ in _load_job(config).answers()]
    notes = [f"The questions' tokens are counted at {_CHARS_PER_TOKEN} characters each. What is cached is left out."]
    if config.judge.probabilities == "auto":
        notes.append(f"A question whose probabilities are of no use takes {config.judge.samples} more requests.")
    return {
        "requests": sum(requests for requests, _ in lacking),
        "tokens": sum(requests * characters for requests, characters in lacking) // _CHARS_PER_TOKEN,
        "assumptions": notes,
    }


def _load_job(user_config: Config) -> _Job:
    """Read the pairs, find the judge's model unless a server has it, and load its caches."""
    if not (name := user_config.judge.model):
        raise UserError("Set judge.model to a causal language model, or with judge.url to a model that a server has.")
    if user_config.data.sources:
        raise UserError("A judge votes on one source at a time. Give it as data.path, and the result as its `votes`.")
    config = with_folders(user_config, "judge")
    inputs = read_inputs(config, [], with_sets=False, options=ReadOptions(lists="any"))
    url = redact(user_config.judge.url or "")
    identity, as_typed = [url.rstrip("/"), name], [url, name]
    if not url:
        source = find_model(name, "judge.model", config.trust_remote_code, inputs.revisions.get(name))
        if not source.writes_text:
            raise UserError(f"judge.model: {name} writes no text. Give a reward model to `label`, as oracle.model.")
        inputs, identity = inputs.with_models({name: source}), [source.revision]
        as_typed = identity
    keys = [*identity, user_config.judge.scale, "replies"], [*as_typed, user_config.judge.scale]
    cache, legacy_cache = (VerdictCache(f"{config.cache}/{VERDICTS}/{hashing.digest(key)}") for key in keys)
    cache.load()
    legacy_cache.load()
    return _Job(inputs, cache, legacy_cache)


def _ask_server(job: _Job, lacking: list[int]) -> tuple[int, list[str]]:
    """Ask a server the unanswered questions. Return the number of requests, and the commonest causes of failure."""
    from ordray.judging.client import JudgeClient

    def distinct_questions() -> Iterator[Question]:
        seen = set()
        for question, answers, _ in job.answers():
            if answers.lacking and question.key() not in seen:
                seen.add(question.key())
                yield question

    server = JudgeClient(job.inputs.config.judge, job.cache)
    server.ask(distinct_questions(), len(lacking))
    return server.requests, [f"{count:,} × {cause}" for cause, count in server.failures.most_common(5)]


def _ask_model(job: _Job, lacking: list[int]) -> tuple[int, list[str]]:
    """Ask a local model on the cluster. Return the number of requests, one for each question, and no failures.

    `lacking` holds question numbers; each pair has two questions, one for each order of its responses.
    """
    from ordray.cluster.judging import judge_on_cluster

    settings = job.inputs.config.judge
    rows = np.unique(np.array(lacking) // 2)[: settings.max_requests and settings.max_requests // 2]
    if len(rows):
        judge_on_cluster(job.inputs, job.inputs.models[str(settings.model)], rows, job.cache)
    return 2 * len(rows), []
