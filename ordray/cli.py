"""`ordray COMMAND [CONFIG.yaml] [key=value ...]`. Results go to stdout and progress to stderr."""

import argparse
import gc
import io
import json
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from ordray.environment import collect_garbage_rarely
from ordray.errors import RunError, UserError, printable, redact, suggestion
from ordray.reporting.stderr import showing_log

# name → (what it does, an example)
_COMMANDS = {
    "demo": ("compare the four scales on built-in data, then fine-tune the winner", "output=runs/demo"),
    "inspect": ("show how your data is read", "data.path=pairs.csv data.columns.label=winner"),
    "audit": ("check the votes and each rater, with no model", "data.path=votes.csv output=runs/audit"),
    "score": (
        "score pairs, or score and rank generations, with a reward model",
        "data.path=pairs.jsonl oracle.model=cross-encoder/ms-marco-MiniLM-L6-v2",
    ),
    "judge": ("have a language model vote on the pairs", "data.path=pairs.csv judge.model=Qwen/Qwen3-8B"),
    "label": ("make labels for any trainer, and check the raters", "data.path=votes.csv labels.aggregate=dawid-skene"),
    "train": ("train one reward model or DPO policy", "data.path=pairs.jsonl train.workers=2 output=runs/first"),
    "evaluate": ("evaluate a model on all of a data set", "model.name=runs/first data.path=allenai/reward-bench"),
    "sweep": ("compare arms and settings over seeds", "quickstart data.path=votes.csv"),
    "compare": ("compare finished runs or evaluations on the pairs that they share", "runs/first runs/second"),
    "serve": ("serve a model's rewards over HTTP", "runs/first serve.port=8000"),
    "report": ("write report.html again", "runs/first"),
    "cache": ("show what the cache holds, and remove the entries that you name", "texts cache=s3://BUCKET/cache"),
    "simulate": ("check the theory on simulated data", "output=runs/theory"),
}
_WRITE_TO_OUTPUT = _COMMANDS.keys() - {"inspect", "compare", "serve", "report", "cache"}


def script() -> NoReturn:
    """The `ordray` command."""
    collect_garbage_rarely()
    status = main()
    gc.freeze()  # so that the process ends without a walk through every imported object
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    if flags := [word for word in rest if word.startswith("-")]:
        parser.error(f"unknown option {flags[0]}; settings are written key=value, without dashes")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal may lack characters
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a private cluster is shut down
    try:
        with showing_log():
            if options.command in _WRITE_TO_OUTPUT and not getattr(options, "dry_run", False):
                from ordray.ranks import refuse_repeated_by_ranks

                refuse_repeated_by_ranks([options.command, *options.settings, *rest])
            return _run(options, options.settings + rest)
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (UserError, RunError, OSError) as error:
        print(f"ordray: {printable(redact(str(error)))}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt:
        print("ordray: interrupted. The same command continues the work.", file=sys.stderr)
        return 130


def _run(options: argparse.Namespace, words: list[str]) -> int:
    from ordray import api
    from ordray.reporting import terminal

    if options.command == "report":
        if len(words) != 1:
            raise UserError("Give the folder of one run or sweep, as in `ordray report runs/first`.")
        print(api.report(words[0].removeprefix("output=")), flush=True)
        return 0
    extra = {"dry_run": True} if getattr(options, "dry_run", False) else {}
    if options.command == "cache":
        from ordray.commands.cache import cache
        from ordray.config import load_config

        names = [word for word in words if "=" not in word]
        result = cache(load_config(None, [word for word in words if "=" in word]), names)
    else:
        result = getattr(api, options.command)(*_arguments(options.command, words), **extra)
    if options.json:
        print(json.dumps(result, indent=2), flush=True)
    else:
        terminal.show("dry-run" if extra and options.command != "judge" else options.command, result)
    return 1 if result.get("failures") else 0


def _arguments(command: str, words: list[str]) -> tuple[object, ...]:
    if command == "compare":
        return tuple(words)
    if command != "serve":
        return _config_and_overrides(words)
    models = [word for word in words if "=" not in word or os.path.exists(word) or word.startswith("model.name=")]
    if not (model := next((word for word in models if not word.endswith((".yaml", ".yml"))), None)):
        raise UserError("Give the model to serve, as in `ordray serve runs/first`.")
    return model.removeprefix("model.name="), *_config_and_overrides([word for word in words if word != model])


def _config_and_overrides(words: list[str]) -> tuple[str | None, list[str]]:
    from ordray.config.loading import shipped_names

    files = [word for word in words if "=" not in word or os.path.exists(word)]
    if len(files) > 1:
        raise UserError(f"{files[1]} is not a setting. Give one config file at most, then settings as key=value.")
    if files and not files[0].lower().endswith((".yaml", ".yml", ".json")) and files[0] not in shipped_names():
        raise UserError(
            f"{files[0]} is not a YAML config. If it is your data, write data.path={files[0]}"
            + f" If it is a shipped sweep: {suggestion(files[0], shipped_names())}" * ("." not in files[0])
        )
    return files[0] if files else None, [word for word in words if word not in files]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "ordray",
        description="Reward models and DPO policies from ties, grades and many raters' votes, on Ray.",
        epilog="Start with `ordray demo`, or with `ordray sweep quickstart data.path=FILE`.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (purpose, example) in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=purpose,
            description=f"{purpose[0].upper()}{purpose[1:]}.",
            epilog=f"example:\n  ordray {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        if name == "report":
            command.add_argument("settings", nargs="*", metavar="FOLDER", help="the output of a run or a sweep")
            continue
        if name == "compare":
            command.add_argument("settings", nargs="*", metavar="FOLDER", help="the outputs; the first is the baseline")
        elif name == "serve":
            command.add_argument("settings", nargs="*", metavar="MODEL", help="a run or a model, then any key=value")
        elif name == "cache":
            command.add_argument("settings", nargs="*", metavar="ENTRY", help="entries to remove, and cache=FOLDER")
        else:
            what = "a YAML config or a shipped sweep's name, then any number of key=value"
            command.add_argument("settings", nargs="*", metavar="SETTING", help=what)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        if name in ("train", "sweep", "judge"):
            command.add_argument("--dry-run", action="store_true", help="say what it would take, and start nothing")
    return parser
