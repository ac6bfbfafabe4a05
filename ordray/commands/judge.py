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
from ordray.data.options import ReadOptions
from ordray.errors import UserError, redact
from ordray.judging.questions import Form, Question
from ordray.judging.tally import Answers, answers_to, rater_name, unclear_warning, votes_of
from ordray.models.files.lookup import find_model
from ordray.outputs.folder import File, with_folders
from ordray.runs.claiming import writing_output
from ordray.runs.inputs import Inputs, read_inputs

_CHARS_PER_TOKEN = 4


class _Job(NamedTuple):
    """The pairs to judge, and the cache of the judge's replies."""

    inputs: Inputs
    cache: VerdictCache

    def answers(self) -> Iterator[tuple[Question, Answers]]:
        """Yield each question with its cached answers."""
        settings = self.inputs.config.judge
        form = Form.of(settings)
        for question in form.questions(self.inputs.corpus, np.arange(len(self.inputs.pairs))):
            yield question, answers_to(question, form, settings, self.cache)

    @property
    def cache_entry(self) -> str:
        """Return the arguments of `ordray cache` that remove the cached replies."""
        return f"{self.cache.folder.removeprefix(f'{self.inputs.config.cache}/')} cache={self.inputs.config.cache}"


def judge(user_config: Config) -> Result:
    """Ask the judge the questions that are not cached yet, then write all its votes to votes.parquet."""
    job = _load_job(user_config)
    settings = user_config.judge
    with writing_output(job.inputs, "judge") as folder:
        note_use(job.inputs.config.cache, job.cache.folder)
        lacking = [number for number, (_, answers) in enumerate(job.answers()) if answers.lacking]
        requests, failures = (_ask_server if settings.url else _ask_model)(job, lacking) if lacking else (0, [])
        job.cache.merge()
        answers = [replies for _, replies in job.answers()]
        votes, counts = votes_of(answers, job.inputs.pairs.id, rater_name(settings))
        path = folder / File.VOTES
        if counts["unanswered"] and storage.exists(path) and len(storage.read_table(path, ["id"])) > len(votes):
            failures.append(f"{path} has more votes than the cache, so it stays as it is until the cache has as many.")
        else:
            levels = json.dumps(sorted(Form.of(settings).options.values()))
            with storage.table_writer(path, votes.schema, levels=levels) as writer:
                writer.write_table(votes)
    warnings = unclear_warning(answers, job.cache_entry)
    if counts["unanswered"] and settings.max_requests is not None and requests >= settings.max_requests - 1:
        failures.append("judge.max_requests was reached. The same command asks for as many more.")
    if not counts["votes"] and not failures:
        failures.append("The judge gave no vote at all.")
    outcome = {"counts": counts, "requests": requests, "warnings": warnings, "failures": failures}
    return {"rater": rater_name(settings), **outcome, "output": folder.path}


def dry_run(config: Config) -> Result:
    """Estimate the requests and tokens that judging would take, without sending anything."""
    lacking = [(len(answers.lacking), len(question.text)) for question, answers in _load_job(config).answers()]
    notes = [f"The questions' tokens are counted at {_CHARS_PER_TOKEN} characters each. What is cached is left out."]
    if config.judge.probabilities == "auto":
        notes.append(f"A question whose probabilities are of no use takes {config.judge.samples} more requests.")
    return {
        "requests": sum(requests for requests, _ in lacking),
        "tokens": sum(requests * characters for requests, characters in lacking) // _CHARS_PER_TOKEN,
        "assumptions": notes,
    }


def _load_job(user_config: Config) -> _Job:
    """Read the pairs, find the judge's model unless a server has it, and load its cache."""
    if not (name := user_config.judge.model):
        raise UserError("Set judge.model to a causal language model, or with judge.url to a model that a server has.")
    if user_config.data.sources:
        raise UserError("A judge votes on one source at a time. Give it as data.path, and the result as its `votes`.")
    config = with_folders(user_config, "judge")
    inputs = read_inputs(config, [], with_sets=False, options=ReadOptions(lists="any"))
    url = redact(user_config.judge.url or "")
    identity = [url.rstrip("/"), name]
    if not url:
        source = find_model(name, "judge.model", config.trust_remote_code, inputs.revisions.get(name))
        if not source.writes_text:
            raise UserError(f"judge.model: {name} writes no text. Give a reward model to `label`, as oracle.model.")
        inputs = inputs.with_models({name: source})
        identity = [source.revision]
    key = hashing.digest([*identity, user_config.judge.scale, "replies"])
    cache = VerdictCache(f"{config.cache}/{VERDICTS}/{key}")
    cache.load()
    return _Job(inputs, cache)


def _ask_server(job: _Job, lacking: list[int]) -> tuple[int, list[str]]:
    """Ask a server the unanswered questions. Return the number of requests, and the commonest causes of failure."""
    from ordray.judging.client import JudgeClient

    def distinct_questions() -> Iterator[Question]:
        seen = set()
        for question, answers in job.answers():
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
