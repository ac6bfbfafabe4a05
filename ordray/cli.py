"""`ordray COMMAND [CONFIG.yaml] [key=value ...]`. Results go to stdout and progress to stderr."""

import argparse
import gc
import io
import json
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from ordray.environment import collect_garbage_rarely
from ordray.errors import RunError, UserError, printable, redact, suggestion
from ordray.reporting.stderr import showing_log


def _config_and_overrides(words: list[str]) -> tuple[object, ...]:
    """Split a command's words into the config file or shipped sweep, if any, and the `key=value` settings."""
    from ordray.config.loading import shipped_names

    files = [word for word in words if "=" not in word or os.path.exists(word)]
    if len(files) > 1:
        raise UserError(f"{files[1]} is not a setting. Give one config file at most, then settings as key=value.")
    if files and not files[0].lower().endswith((".yaml", ".yml", ".json")) and files[0] not in shipped_names():
        hint = "" if "." in files[0] else f" If it is a shipped sweep: {suggestion(files[0], shipped_names())}"
        raise UserError(f"{files[0]} is not a YAML config. If it is your data, write data.path={files[0]}{hint}")
    return files[0] if files else None, [word for word in words if word not in files]


def _model_and_config(words: list[str]) -> tuple[object, ...]:
    """Split the words of `ordray serve` or `ordray check` into the model, the config file and the settings."""
    models = [word for word in words if "=" not in word or os.path.exists(word) or word.startswith("model.name=")]
    if not (model := next((word for word in models if not word.endswith((".yaml", ".yml"))), None)):
        raise UserError("Give the model first: a run such as runs/first, a folder or a hub name.")
    return model.removeprefix("model.name="), *_config_and_overrides([word for word in words if word != model])


def _one_folder(words: list[str]) -> tuple[object, ...]:
    """Return the single folder that `ordray report` takes."""
    if len(words) != 1:
        raise UserError("Give the folder of one run or sweep, as in `ordray report runs/first`.")
    return (words[0].removeprefix("output="),)


def _entries_and_settings(words: list[str]) -> tuple[object, ...]:
    """Split the words of `ordray cache` into the entries to remove and the `key=value` settings."""
    return [word for word in words if "=" not in word], [word for word in words if "=" in word]


class Command(NamedTuple):
    """A command's help text, argument parser and view. Running it calls the function of the same name in `api`."""

    purpose: str
    example: str
    view: str | None
    """The NAME in `terminal.show_NAME`, which shows the result; None if the result is one line of text."""
    dry_run_view: str | None = None
    """The view to use under `--dry-run`; None if the command has no such flag."""
    writes_output: bool = True
    arguments: Callable[[list[str]], tuple[object, ...]] = _config_and_overrides
    """The parser from the command's words to the function's arguments."""
    usage: tuple[str, str] = ("SETTING", "a YAML config or a shipped sweep's name, then any number of key=value")
    """The metavar and help text of the positional arguments."""


# fmt: off
COMMANDS = {
    "demo": Command("compare the four scales on built-in data, then fine-tune the winner", "output=runs/demo", "demo"),
    "inspect": Command("show how your data is read", "data.path=pairs.csv data.columns.label=winner", "inspection",
                       writes_output=False),
    "audit": Command("check the votes and each rater", "data.path=votes.csv output=runs/audit", "audit"),
    "score": Command("score pairs, or score and rank generations, with a reward model",
                     "data.path=pairs.jsonl oracle.model=cross-encoder/ms-marco-MiniLM-L6-v2", "scores"),
    "judge": Command("have a language model vote on the pairs", "data.path=pairs.csv judge.model=Qwen/Qwen3-8B",
                     "judge", "judge_cost"),
    "label": Command("make labels for any trainer, and check the raters",
                     "data.path=votes.csv labels.aggregate=dawid-skene", "labels"),
    "train": Command("train one reward model or DPO policy", "data.path=pairs.jsonl train.workers=2 output=runs/first",
                     "run", "training_cost"),
    "evaluate": Command("evaluate a model on all of a data set", "model.name=runs/first data.path=allenai/reward-bench",
                        "run"),
    "sweep": Command("compare arms and settings over seeds", "quickstart data.path=votes.csv",
                     "sweep", "training_cost"),
    "check": Command("check whether a policy could exploit a model's rewards", "runs/first data.path=pairs.jsonl",
                     "check", None, True, _model_and_config, ("MODEL", "a run or a model, then any key=value")),
    "compare": Command("compare finished runs or evaluations on the pairs that they share", "runs/first runs/second",
                       "comparison", None, False, tuple, ("FOLDER", "the outputs; the first is the baseline")),
    "serve": Command("serve a model's rewards over HTTP", "runs/first serve.port=8000",
                     "stopped", None, False, _model_and_config, ("MODEL", "a run or a model, then any key=value")),
    "report": Command("write report.html again", "runs/first",
                      None, None, False, _one_folder, ("FOLDER", "the output of a run or a sweep")),
    "cache": Command("show what the cache holds, and remove the entries that you name", "texts cache=s3://BUCKET/cache",
                     "cache", None, False, _entries_and_settings, ("ENTRY", "entries to remove, and cache=FOLDER")),
    "simulate": Command("check the theory on simulated data", "output=runs/theory", "simulation"),
}
# fmt: on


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
    options, rest = parser.parse_known_args(arguments)
    if flags := [word for word in rest if word.startswith("-")]:
        parser.error(f"unknown option {flags[0]}; settings are written key=value, without dashes")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal may lack characters
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a private cluster is shut down
    command, words = COMMANDS[options.command], options.settings + rest
    try:
        with showing_log():
            from ordray import api, ranks
            from ordray.reporting import terminal

            if command.writes_output and not options.dry_run:
                ranks.refuse_duplicate_ranks([options.command, *words])
            flags_given = {"dry_run": True} if options.dry_run else {}
            result = getattr(api, options.command)(*command.arguments(words), **flags_given)
            if command.view is None or options.json:
                print(json.dumps(result, indent=2) if options.json else result, flush=True)
            else:
                terminal.show(
                    getattr(terminal, f"show_{command.dry_run_view if options.dry_run else command.view}"), result
                )
            return 1 if command.view and result.get("failures") else 0
    except BrokenPipeError:  # the reader closed the pipe, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (UserError, RunError, OSError) as error:
        print(f"ordray: {printable(redact(str(error)))}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt:
        print("ordray: interrupted. The same command continues the work.", file=sys.stderr)
        return 130


def _parser() -> argparse.ArgumentParser:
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
        subparser.add_argument("settings", nargs="*", metavar=command.usage[0], help=command.usage[1])
        if command.view:
            subparser.add_argument("--json", action="store_true", help="print the result as JSON")
        if command.dry_run_view:
            subparser.add_argument("--dry-run", action="store_true", help="say what it would take, and start nothing")
    return parser
