"""What each command is called, takes and shows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ordray.cli.arguments import (
    Arguments,
    config_and_overrides,
    entries_and_settings,
    model_and_config,
    one_folder,
    with_model_as,
)

_MODEL_FIRST = "a run, a model's folder or a hub name; then a YAML config, and any number of key=value"


@dataclass(frozen=True, kw_only=True)
class Command:
    """A command's help text, argument parser and view. Running it calls the function of the same name in `api`."""

    purpose: str
    example: str
    keys: str = ""
    """The main settings, which `--help` explains, with spaces between them."""
    view: str | None
    """The key in `terminal.VIEWS` of the view that shows the result; None if the result is one line of text."""
    dry_run_view: str | None = None
    """The view to use under `--dry-run`; None if the command has no such flag."""
    writes_output: bool = True
    arguments: Callable[[list[str]], Arguments] = config_and_overrides
    """The parser from the command's words to the function's arguments."""
    metavar: str = "SETTING"
    """What `--help` calls the command's words."""
    words_help: str = "a YAML config or a shipped sweep's name, then any number of key=value"


COMMANDS = {
    "demo": Command(
        purpose="compare the four scales on built-in data, then fine-tune the winner",
        example="output=runs/demo",
        keys="output sweep.seeds",
        view="demo",
    ),
    "inspect": Command(
        purpose="show how your data is read",
        example="data.path=pairs.csv data.columns.label=winner",
        keys="data.path data.columns data.votes data.label_map data.label_range data.encoding data.bad_rows",
        view="inspection",
        writes_output=False,
    ),
    "audit": Command(
        purpose="check the votes and each rater",
        example="data.path=votes.csv output=runs/audit",
        keys="data.path data.votes data.sources data.model_raters audit.suspects output",
        view="audit",
    ),
    "score": Command(
        purpose="score pairs, or score and rank generations, with a reward model",
        example="runs/first data.path=samples.jsonl",
        keys="data.path oracle.model evaluate.baseline oracle.gpus output",
        arguments=partial(with_model_as, "oracle.model"),
        metavar="MODEL",
        words_help=_MODEL_FIRST,
        view="scores",
    ),
    "judge": Command(
        purpose="have a language model vote on the pairs",
        example="Qwen/Qwen3-8B data.path=pairs.csv",
        keys="data.path judge.model judge.url judge.prompt judge.scale judge.max_requests output",
        arguments=partial(with_model_as, "judge.model"),
        metavar="MODEL",
        words_help=_MODEL_FIRST,
        view="judge",
        dry_run_view="judge_cost",
    ),
    "label": Command(
        purpose="make labels for any trainer, and check the raters",
        example="data.path=votes.csv labels.aggregate=dawid-skene",
        keys="data.path oracle.model labels.source labels.scale labels.aggregate labels.exclude_raters output",
        view="labels",
    ),
    "train": Command(
        purpose="train one reward model or DPO policy",
        example="Qwen/Qwen3-0.6B data.path=pairs.jsonl train.workers=2 output=runs/first",
        keys="data.path model.name model.kind model.tuning train.lr train.batch_size train.epochs train.workers output",
        arguments=partial(with_model_as, "model.name"),
        metavar="MODEL",
        words_help=_MODEL_FIRST,
        view="run",
        dry_run_view="training_cost",
    ),
    "evaluate": Command(
        purpose="evaluate a model on all of a data set",
        example="runs/first data.path=allenai/reward-bench",
        keys="data.path model.name evaluate.against evaluate.trained_on output",
        arguments=partial(with_model_as, "model.name"),
        metavar="MODEL",
        words_help=_MODEL_FIRST,
        view="run",
    ),
    "sweep": Command(
        purpose="compare arms and settings over seeds",
        example="quickstart data.path=votes.csv",
        keys="data.path model.name sweep.arms sweep.space sweep.seeds sweep.search sweep.metric output",
        view="sweep",
        dry_run_view="training_cost",
    ),
    "check": Command(
        purpose="check whether a policy could exploit a model's rewards",
        example="runs/first data.path=pairs.jsonl",
        keys="data.path check.prompts output",
        view="check",
        arguments=model_and_config,
        metavar="MODEL",
        words_help=_MODEL_FIRST,
    ),
    "compare": Command(
        purpose="compare finished runs, sweeps or evaluations on the pairs that they share",
        example="runs/first runs/second",
        view="comparison",
        writes_output=False,
        arguments=tuple,
        metavar="FOLDER",
        words_help="the outputs; the first is the baseline",
    ),
    "serve": Command(
        purpose="serve a model's rewards over HTTP",
        example="runs/first serve.port=8000",
        keys="serve.host serve.port serve.replicas serve.standardize oracle.gpus",
        view="stopped",
        writes_output=False,
        arguments=model_and_config,
        metavar="MODEL",
        words_help=_MODEL_FIRST,
    ),
    "report": Command(
        purpose="write report.html again",
        example="runs/first",
        view=None,
        writes_output=False,
        arguments=one_folder,
        metavar="FOLDER",
        words_help="the output of a run or a sweep",
    ),
    "cache": Command(
        purpose="show what the cache holds, and remove the entries that you name",
        example="texts cache=s3://BUCKET/cache",
        keys="cache",
        view="cache",
        writes_output=False,
        arguments=entries_and_settings,
        metavar="ENTRY",
        words_help="entries to remove, and cache=FOLDER",
    ),
    "simulate": Command(
        purpose="check the theory on simulated data",
        example="output=runs/theory",
        keys="seed output",
        view="simulation",
    ),
}
