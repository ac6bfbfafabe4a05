"""`ordray COMMAND [CONFIG.yaml] [key=value ...]`. Results go to stdout and progress to stderr."""

import argparse
import errno
import gc
import importlib.metadata
import io
import json
import os
import signal
import sys
import textwrap
from collections.abc import Sequence
from typing import NoReturn

from ordray.cli.commands import COMMANDS
from ordray.environment import collect_garbage_rarely
from ordray.errors import RunError, UserError, printable, redact
from ordray.reporting.stderr import showing_log

_DISK_IS_FULL = os.strerror(errno.ENOSPC)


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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal may lack characters
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)  # settings that follow a flag end up in `rest`
    unknown_flags = [word for word in rest if word.startswith("-")]
    if unknown_flags:
        parser.error(f"unknown option {unknown_flags[0]}; settings are written key=value, without dashes")

    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C, so that a Ray started here is shut down

    try:
        with showing_log():
            return _run(options.command, options.settings + rest, dry_run=options.dry_run, as_json=options.json)
    except BrokenPipeError:  # the reader closed the pipe, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        print("ordray: interrupted. The same command continues the work.", file=sys.stderr)
        return 130
    except Exception as error:
        message = _plain_message(error)
        if message is None:
            raise
        print(f"ordray: {printable(redact(message))}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1


def _plain_message(error: Exception) -> str | None:
    """Return what to print in place of a traceback, or None if the error is a fault of the program."""
    if isinstance(error, UserError | RunError):
        return str(error)
    if _DISK_IS_FULL in str(error):  # libraries, Ray too, wrap this in errors of their own
        return f"{_DISK_IS_FULL}. Free some for the output, the cache and TMPDIR, then run again."
    if isinstance(error, OSError):
        return str(error)
    return None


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
    parser.add_argument("--version", action="version", version=f"ordray {importlib.metadata.version('ordray')}")
    parser.set_defaults(json=False, dry_run=False)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", parser_class=_CommandParser)
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(
            name,
            help=command.purpose,
            description=f"{command.purpose[0].upper()}{command.purpose[1:]}.",
            epilog=f"example:\n  ordray {name} {command.example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        subparser.keys = command.keys.split()
        subparser.add_argument("settings", nargs="*", metavar=command.metavar, help=command.words_help)
        if command.view:
            subparser.add_argument("--json", action="store_true", help="print the result as JSON")
        if command.dry_run_view:
            subparser.add_argument("--dry-run", action="store_true", help="say what it would take, and start nothing")
    return parser


class _CommandParser(argparse.ArgumentParser):
    """A command's parser, whose `--help` ends with its main settings. Only that imports the config's schema."""

    keys: list[str]

    def format_help(self) -> str:
        from ordray.config.reference import describe

        lines = [super().format_help()]
        if self.keys:
            lines.append("main settings (docs/config.md has all):")
        for key in self.keys:
            default, meaning = describe(key)
            if default:
                meaning += f" Default: {default}."
            lines += textwrap.wrap(meaning, width=100, initial_indent=f"  {key:<24}", subsequent_indent=" " * 26)
        return "\n".join(lines) + "\n"
