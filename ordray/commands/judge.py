"""`ordray judge`. A judge at a URL needs no worker."""

import json
import shlex
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ordray import hashing, storage
from ordray.cache.contents import note_use
from ordray.cache.verdicts import VerdictCache
from ordray.cache_layout import VERDICTS
from ordray.commands import Result
from ordray.config import Config
from ordray.config.schema import Judge
from ordray.data.options import ReadOptions
from ordray.documents import to_json
from ordray.errors import UserError, redact
from ordray.judging.questions import Form, Question
from ordray.judging.results import Counts, JudgeCost, Judged
from ordray.judging.tally import Answers, answers_to, rater_name, votes_of
from ordray.models.files.lookup import find_model
from ordray.outputs.folder import File, with_folders
from ordray.reporting.words.judge import unclear_warnings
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
        root = self.inputs.config.cache
        entry = self.cache.folder.removeprefix(f"{root}/")
        return shlex.join([entry, f"cache={root}"])


class _Asked(NamedTuple):
    """How the asking went."""

    requests: int
    failures: list[str]
    """The commonest causes of failure, each with its count."""


def judge(user_config: Config) -> Result:
    """Have a language model, the judge, vote on each pair, and write its votes to votes.parquet.

    A pair makes two questions, one for each order of its responses. Only those without cached replies are asked.
    """
    job = _load_job(user_config)
    settings = user_config.judge
    with writing_output(job.inputs, "judge") as folder:
        note_use(job.inputs.config.cache, job.cache.folder)
        asked = _ask_what_is_lacking(job)
        job.cache.merge()  # loads the new replies, and joins their many files into one
        answers = [replies for _, replies in job.answers()]
        votes, counts = votes_of(answers, job.inputs.pairs.id, rater_name(settings))
        failures = list(asked.failures)
        path = folder / File.VOTES
        if _would_lose_votes(path, counts):
            failures.append(f"{path} has more votes than the cache, so it stays as it is until the cache has as many.")
        else:
            _write_votes(path, votes, settings)

    # A local model takes a pair's two questions together, so it may stop one short of the limit.
    is_at_limit = settings.max_requests is not None and asked.requests >= settings.max_requests - 1
    if counts.unanswered and is_at_limit:
        failures.append("judge.max_requests was reached. The same command asks for as many more.")
    if not counts.votes and not failures:
        failures.append("The judge gave no vote at all.")
    result = Judged(
        rater=rater_name(settings),
        counts=counts,
        requests=asked.requests,
        warnings=unclear_warnings(answers, job.cache_entry),
        failures=failures,
        output=folder.path,
    )
    return to_json(result)


def dry_run(config: Config) -> Result:
    """Estimate the requests and tokens that judging would take, without sending anything."""
    requests = 0
    characters = 0
    for question, answers in _load_job(config).answers():
        requests += len(answers.lacking)
        characters += len(answers.lacking) * len(question.text)
    notes = [f"The questions' tokens are counted at {_CHARS_PER_TOKEN} characters each. What is cached is left out."]
    if config.judge.probabilities == "auto":
        notes.append(f"A question whose probabilities are of no use takes {config.judge.samples} more requests.")
    return to_json(JudgeCost(requests=requests, tokens=characters // _CHARS_PER_TOKEN, assumptions=notes))


def _load_job(user_config: Config) -> _Job:
    """Read the pairs, find the judge's model unless a server has it, and load its cache."""
    name = user_config.judge.model
    if not name:
        raise UserError("Set judge.model to a causal language model, or with judge.url to a model that a server has.")
    if user_config.data.sources:
        raise UserError("A judge votes on one source at a time. Give it as data.path, and the result as its `votes`.")
    config = with_folders(user_config, "judge")
    pair_up_any_list = ReadOptions(lists="any")  # a prompt's responses become pairs even if the file does not rank them
    inputs = read_inputs(config, runs=[], with_sets=False, options=pair_up_any_list)
    url = redact(user_config.judge.url or "")
    if url:
        judge_identity = [url.rstrip("/"), name]
    else:
        source = find_model(name, "judge.model", config.trust_remote_code, inputs.revisions.get(name))
        if not source.writes_text:
            raise UserError(f"judge.model: {name} writes no text. Give a reward model to `label`, as oracle.model.")
        inputs = inputs.with_models({name: source})
        judge_identity = [source.revision]
    cache_key = hashing.digest([*judge_identity, user_config.judge.scale, "replies"])
    cache = VerdictCache(f"{config.cache}/{VERDICTS}/{cache_key}")
    cache.load()
    return _Job(inputs, cache)


def _ask_what_is_lacking(job: _Job) -> _Asked:
    """Ask a server or a local model the questions whose replies are not all cached, and cache the replies."""
    lacking = [number for number, (_, answers) in enumerate(job.answers()) if answers.lacking]
    if not lacking:
        return _Asked(requests=0, failures=[])
    if job.inputs.config.judge.url:
        return _ask_server(job, len(lacking))
    return _ask_model(job, lacking)


def _ask_server(job: _Job, n_lacking: int) -> _Asked:
    """Ask a server each unanswered question once, even if several pairs have its texts."""
    from ordray.judging.client import JudgeClient

    def distinct_questions() -> Iterator[Question]:
        seen = set()
        for question, answers in job.answers():
            if answers.lacking and question.key() not in seen:
                seen.add(question.key())
                yield question

    server = JudgeClient(job.inputs.config.judge, job.cache)
    server.ask(distinct_questions(), n_lacking)
    failures = [f"{count:,} × {cause}" for cause, count in server.failures.most_common(5)]
    return _Asked(server.requests, failures)


def _ask_model(job: _Job, lacking: list[int]) -> _Asked:
    """Ask a local model on the cluster. Each question counts as one request.

    `lacking` holds question numbers; each pair has two questions, one for each order of its responses.
    """
    from ordray.cluster.judging import judge_on_cluster

    settings = job.inputs.config.judge
    rows = np.unique(np.array(lacking) // 2)
    if settings.max_requests is not None:
        rows = rows[: settings.max_requests // 2]
    if len(rows):
        judge_on_cluster(job.inputs, job.inputs.models[str(settings.model)], rows, job.cache)
    return _Asked(requests=2 * len(rows), failures=[])


def _would_lose_votes(path: str, counts: Counts) -> bool:
    """Return whether the job is unfinished, and an earlier one left more votes at `path` than there are now."""
    if not counts.unanswered or not storage.exists(path):
        return False
    return len(storage.read_table(path, ["id"])) > counts.votes


def _write_votes(path: str, votes: pa.Table, settings: Judge) -> None:
    """Write the votes, with the levels of the judge's scale in the file's metadata."""
    levels = json.dumps(sorted(Form.of(settings).options.values()))
    with storage.table_writer(path, votes.schema, levels=levels) as writer:
        writer.write_table(votes)
