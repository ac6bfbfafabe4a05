"""`ordray COMMAND [CONFIG.yaml] [key=value ...]`. Results go to stdout and progress to stderr."""

import argparse
import gc
import io
import json
import os
import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from ordray.environment import collect_garbage_rarely
from ordray.errors import RunError, UserError, printable, redact, suggestion
from ordray.reporting.stderr import showing_log


def _is_setting(word: str) -> bool:
    """Return whether the word is `key=value`, and not the name of a file or folder that holds an `=`."""
    return "=" in word and not os.path.exists(word)


def _config_and_overrides(words: list[str]) -> tuple[object, ...]:
    """Split a command's words into the config, or None, and the `key=value` settings.

    The config is a file, or the name of a sweep that is shipped with the package, such as `quickstart`.
    """
    from ordray.config.loading import shipped_names

    settings = [word for word in words if _is_setting(word)]
    files = [word for word in words if not _is_setting(word)]
    if not files:
        return None, settings
    if len(files) > 1:
        raise UserError(f"{files[1]} is not a setting. Give one config file at most, then settings as key=value.")

    config = files[0]
    if config.lower().endswith((".yaml", ".yml", ".json")) or config in shipped_names():
        return config, settings
    message = f"{config} is not a YAML config. If it is your data, write data.path={config}"
    if "." not in config:
        message += f" If it is a shipped sweep: {suggestion(config, shipped_names())}"
    raise UserError(message)


def _model_and_config(words: list[str]) -> tuple[object, ...]:
    """Split the words of `ordray serve` or `ordray check` into the model, the config file and the settings."""
    names = [word for word in words if not _is_setting(word) or word.startswith("model.name=")]
    model = next((name for name in names if not name.endswith((".yaml", ".yml"))), None)
    if not model:
        raise UserError("Give the model first: a run such as runs/first, a folder or a hub name.")
    config, settings = _config_and_overrides([word for word in words if word != model])
    return model.removeprefix("model.name="), config, settings


def _one_folder(words: list[str]) -> tuple[object, ...]:
    """Return the single folder that `ordray report` takes."""
    if len(words) != 1:
        raise UserError("Give the folder of one run or sweep, as in `ordray report runs/first`.")
    return (words[0].removeprefix("output="),)


def _entries_and_settings(words: list[str]) -> tuple[object, ...]:
    """Split the words of `ordray cache` into the entries to remove and the `key=value` settings."""
    entries = [word for word in words if "=" not in word]
    settings = [word for word in words if "=" in word]
    return entries, settings


@dataclass(frozen=True, kw_only=True)
class Command:
    """A command's help text, argument parser and view. Running it calls the function of the same name in `api`."""

    purpose: str
    example: str
    view: str | None
    """The key in `terminal.VIEWS` of the view that shows the result; None if the result is one line of text."""
    dry_run_view: str | None = None
    """The view to use under `--dry-run`; None if the command has no such flag."""
    writes_output: bool = True
    arguments: Callable[[list[str]], tuple[object, ...]] = _config_and_overrides
    """The parser from the command's words to the function's arguments."""
    metavar: str = "SETTING"
    """What `--help` calls the command's words."""
    words_help: str = "a YAML config or a shipped sweep's name, then any number of key=value"


COMMANDS = {
    "demo": Command(
        purpose="compare the four scales on built-in data, then fine-tune the winner",
        example="output=runs/demo",
        view="demo",
    ),
    "inspect": Command(
        purpose="show how your data is read",
        example="data.path=pairs.csv data.columns.label=winner",
        view="inspection",
        writes_output=False,
    ),
    "audit": Command(
        purpose="check the votes and each rater",
        example="data.path=votes.csv output=runs/audit",
        view="audit",
    ),
    "score": Command(
        purpose="score pairs, or score and rank generations, with a reward model",
        example="data.path=pairs.jsonl oracle.model=cross-encoder/ms-marco-MiniLM-L6-v2",
        view="scores",
    ),
    "judge": Command(
        purpose="have a language model vote on the pairs",
        example="data.path=pairs.csv judge.model=Qwen/Qwen3-8B",
        view="judge",
        dry_run_view="judge_cost",
    ),
    "label": Command(
        purpose="make labels for any trainer, and check the raters",
        example="data.path=votes.csv labels.aggregate=dawid-skene",
        view="labels",
    ),
    "train": Command(
        purpose="train one reward model or DPO policy",
        example="data.path=pairs.jsonl train.workers=2 output=runs/first",
        view="run",
        dry_run_view="training_cost",
    ),
    "evaluate": Command(
        purpose="evaluate a model on all of a data set",
        example="model.name=runs/first data.path=allenai/reward-bench",
        view="run",
    ),
    "sweep": Command(
        purpose="compare arms and settings over seeds",
        example="quickstart data.path=votes.csv",
        view="sweep",
        dry_run_view="training_cost",
    ),
    "check": Command(
        purpose="check whether a policy could exploit a model's rewards",
        example="runs/first data.path=pairs.jsonl",
        view="check",
        arguments=_model_and_config,
        metavar="MODEL",
        words_help="a run or a model, then any key=value",
    ),
    "compare": Command(
        purpose="compare finished runs or evaluations on the pairs that they share",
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
        view="stopped",
        writes_output=False,
        arguments=_model_and_config,
        metavar="MODEL",
        words_help="a run or a model, then any key=value",
    ),
    "report": Command(
        purpose="write report.html again",
        example="runs/first",
        view=None,
        writes_output=False,
        arguments=_one_folder,
        metavar="FOLDER",
        words_help="the output of a run or a sweep",
    ),
    "cache": Command(
        purpose="show what the cache holds, and remove the entries that you name",
        example="texts cache=s3://BUCKET/cache",
        view="cache",
        writes_output=False,
        arguments=_entries_and_settings,
        metavar="ENTRY",
        words_help="entries to remove, and cache=FOLDER",
    ),
    "simulate": Command(
        purpose="check the theory on simulated data",
        example="output=runs/theory",
        view="simulation",
    ),
}


def script() -> NoReturn:
    """Run the `ordray` console script and exit with its status."""
    collect_garbage_rarely()
    status = main()
    gc.freeze()  # so that the process ends without a walk through every imported object
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status: 0 for success, 1 for a failure, 2 for a user's mistake.

    An interrupt gives 130, and a closed stdout 141.
    """
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)  # settings that follow a flag end up in `rest`
    unknown_flags = [word for word in rest if word.startswith("-")]
    if unknown_flags:
        parser.error(f"unknown option {unknown_flags[0]}; settings are written key=value, without dashes")

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal may lack characters
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C, so that a Ray started here is shut down

    try:
        with showing_log():
            return _run(options.command, options.settings + rest, dry_run=options.dry_run, as_json=options.json)
    except BrokenPipeError:  # the reader closed the pipe, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
        return 128 + signal.SIGPIPE
    except (UserError, RunError, OSError) as error:
        print(f"ordray: {printable(redact(str(error)))}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt:
        print("ordray: interrupted. The same command continues the work.", file=sys.stderr)
        return 130


def _run(name: str, words: list[str], *, dry_run: bool, as_json: bool) -> int:
    """Call the function `name` of `api` on the command line's words, and print its result as JSON or for people.

    Return the exit status: 1 if the result lists failures, such as a sweep's failed trials, else 0.
    """
    from ordray import api, ranks
    from ordray.reporting import terminal

    command = COMMANDS[name]
    function = getattr(api, name)
    if dry_run:
        result = function(*command.arguments(words), dry_run=True)
        view = command.dry_run_view
    else:
        if command.writes_output:  # under torchrun, every rank would write to the same folder
            ranks.refuse_duplicate_ranks([name, *words])
        result = function(*command.arguments(words))
        view = command.view

    if view is None:  # the result is one line of text
        print(result, flush=True)
        return 0
    if as_json:
        print(json.dumps(result, indent=2), flush=True)
    else:
        terminal.show(str(view), result)
    return 1 if result.get("failures") else 0


def _parser() -> argparse.ArgumentParser:
    """Return the parser of the command line, with a subcommand for each of `COMMANDS`."""
    parser = argparse.ArgumentParser(
        "ordray",
        description="Reward models and DPO policies from ties, grades and many raters' votes, on Ray.",
        epilog="Start with `ordray demo`, or with `ordray sweep quickstart data.path=FILE`.",
    )
    parser.set_defaults(json=False, dry_run=False)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(
            name,
            help=command.purpose,
            description=f"{command.purpose[0].upper()}{command.purpose[1:]}.",
            epilog=f"example:\n  ordray {name} {command.example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        subparser.add_argument("settings", nargs="*", metavar=command.metavar, help=command.words_help)
        if command.view:
            subparser.add_argument("--json", action="store_true", help="print the result as JSON")
        if command.dry_run_view:
            subparser.add_argument("--dry-run", action="store_true", help="say what it would take, and start nothing")
    return parser
