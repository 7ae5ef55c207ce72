"""The arguments and the exit codes. A command's module is imported only when it runs, so that --help is quick."""

import argparse
import importlib
import os
import sys
import traceback
from typing import NoReturn

from runflat.cli.outcome import FAILURES, INTERRUPTED, PIPE_CLOSED, WRONG_USE, UsageError

_FORMATS = (
    *("folder", "coco", "cvat", "labelme", "voc", "yolo", "masks"),
    *("list", "csv", "jsonl", "shards", "parquet", "ppdet"),
)
_LOCAL_PATHS = {"quarantine": "--quarantine", "folder": "DIR", "output": "--output", "tags": "--import"}
_TIMEOUT = "for one sample (default: the loader's, or 60)"
_EPILOG = "Exit codes: 0 clean, 1 failures, 2 wrong use."


def main() -> NoReturn:
    options = parser().parse_args()
    _refuse_urls(options)
    if options.command == "run":
        _run_program(options)
    try:
        code = _run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        code = INTERRUPTED
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
        code = PIPE_CLOSED
    sys.exit(code)


def _refuse_urls(options: argparse.Namespace) -> None:
    from runflat import checks

    try:
        for name, words in _LOCAL_PATHS.items():
            checks.local(words, getattr(options, name, None) or "")
    except ValueError as error:
        print(f"runflat: {error}", file=sys.stderr)
        sys.exit(WRONG_USE)


def _run_program(options: argparse.Namespace) -> NoReturn:
    """Not through `_run`, whose imports take time and change the environment that the program would inherit."""
    from runflat.cli.run import run

    try:
        run(options)
    except UsageError as error:
        print(f"runflat: {error}", file=sys.stderr)
        sys.exit(WRONG_USE)


def _run(options: argparse.Namespace) -> int:
    from runflat.cli import access
    from runflat.cli.terminal import Terminal
    from runflat.errors import BatchError, EmptyEpoch, Outage, TooManyFailures
    from runflat.transforms import AnnotationError, ChainError
    from runflat.workers import WorkerError

    terminal = Terminal(as_json=getattr(options, "json", False))
    try:
        with access.opening(options):
            return int(importlib.import_module(f"runflat.cli.{options.command}").run(options, terminal))
    except UsageError as error:
        terminal.error(error)
        return WRONG_USE
    except (AnnotationError, BatchError, ChainError, EmptyEpoch, Outage, TooManyFailures, WorkerError) as error:
        terminal.error(error)  # the data or the chain is at fault, and a training run would end in the same way
        return FAILURES
    except BrokenPipeError:
        raise
    except Exception as error:  # from a stream or a sampler, say, which run in this process
        terminal.error(error, traceback.format_exc().rstrip())
        return FAILURES


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        "runflat", description="See your training data, what fails in it, and how fast it loads.", epilog=_EPILOG
    )
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", epilog=_EPILOG
        )

    run = commands.add_parser(
        "run",
        help="run a PyTorch program, unchanged, with its DataLoaders on runflat",
        description="Run a PyTorch program, unchanged, with its DataLoaders on runflat.",
        usage="%(prog)s [-h] [--quarantine DIR] [--on-error {skip,replace,raise}] (SCRIPT | -m MODULE) [ARGS ...]",
        epilog="The exit code is the program's.",
        allow_abbrev=False,  # or argparse would judge the program's arguments too
    )
    run.add_argument("--quarantine", metavar="DIR", help="write the failures of all loaders and ranks here")
    run.add_argument(
        "--on-error",
        choices=("skip", "replace", "raise"),
        help="leave a bad sample out, put another in its place, or stop (default: skip, or replace with drop_last)",
    )
    run.add_argument("-m", dest="module", action="store_true", help="run a module, as python -m does")
    run.add_argument("program", nargs=argparse.REMAINDER, metavar="SCRIPT ARGS", help="as for python")

    check = command("check", "run every sample through the chain, and list what fails")
    add_target(check)
    either = check.add_mutually_exclusive_group()
    either.add_argument("--quarantine", metavar="DIR", help="write the failures here, for report and replay")
    either.add_argument("--chain-only", action="store_true", help="check the steps, and read no sample")
    check.add_argument("--workers", type=_count, metavar="N", help="default: the loader's own, or the CPUs")
    check.add_argument("--timeout", type=_seconds, metavar="SECONDS", help=_TIMEOUT)
    check.add_argument(
        "--ignore", action="append", default=[], metavar="PATTERN", help="files that need not be read, such as '*.txt'"
    )
    check.add_argument("--json", action="store_true", help="print the result as JSON")

    report = command("report", "write one HTML page about a quarantine folder")
    report.add_argument("folder", metavar="DIR", help="a loader's quarantine_dir")
    report.add_argument("-o", "--output", metavar="FILE", help="default: DIR/report.html")
    report.add_argument("--target", help="for the replay commands and remote thumbnails (default: what check had)")
    _add_access(report)
    report.add_argument("--thumbnails", type=_natural, default=300, metavar="N", help="at most (default: %(default)s)")

    replay = command("replay", "run failed samples again, with the same random draws")
    add_target(replay)
    replay.add_argument("folder", metavar="DIR", help="a loader's quarantine_dir")
    replay.add_argument("index", metavar="INDEX", nargs="?", help="one sample's index or file (default: all)")
    replay.add_argument("--timeout", type=_seconds, metavar="SECONDS", help=_TIMEOUT)
    replay.add_argument("--pdb", action="store_true", help="open the debugger where the first one fails")

    preview = command("preview", "draw samples as the model gets them, with their labels")
    add_target(preview)
    preview.add_argument("-o", "--output", default="preview.png", metavar="FILE", help="default: %(default)s")
    preview.add_argument("-n", "--count", type=_count, default=16, metavar="N", help="samples (default: %(default)s)")
    preview.add_argument("--seed", type=_natural, default=0, help="picks the samples and draws (default: %(default)s)")

    bench = command("bench", "measure speed by worker count and time by step, and say what to change")
    add_target(bench)
    bench.add_argument("--workers", type=_natural, nargs="+", metavar="N", help="default: from 1 to twice the CPUs")
    bench.add_argument("--seconds", type=_seconds, default=3.0, help="for each count (default: %(default)s)")
    bench.add_argument("--json", action="store_true", help="print the result as JSON")
    return top


def add_target(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "target",
        metavar="TARGET",
        help="a dataset's folder, file or URL, a PaddleDetection YAML, or file.py:name for a loader or dataset",
    )
    group = command.add_argument_group("how to read TARGET")
    group.add_argument("--format", choices=_FORMATS, help="default: recognised from its layout")
    group.add_argument("--split", help="such as train (default: all); in a config, the reader (default: TrainReader)")
    group.add_argument("--images", metavar="DIR", help="where the paths in a COCO file or a list start")
    group.add_argument(
        "--option",
        dest="options",
        action="append",
        default=[],
        type=_assignment,
        metavar="NAME=VALUE",
        help="an argument of the source or of Decode, such as label=diagnosis or value_range=0,4095",
    )
    group.add_argument("--import", dest="tags", metavar="FILE", help="a Python file that registers a config's own tags")
    _add_access(command)


def _add_access(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("remote files")
    group.add_argument(
        "--storage-option",
        dest="storage_options",
        action="append",
        default=[],
        type=_storage_option,
        metavar="NAME=VALUE",
        help="one of obstore's, such as endpoint=URL or skip_signature=true; keys are better in the environment",
    )
    group.add_argument("--urls", action="store_true", help="fetch the URLs in annotations that lie outside the root")


def _storage_option(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not (name.isidentifier() and sign):
        raise argparse.ArgumentTypeError("it is not of the form NAME=VALUE")  # and may be a key, so it is not shown
    return name, value


def _assignment(text: str) -> str:
    if not text.partition("=")[0].isidentifier() or "=" not in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return text


def _natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 0")
    return int(text)


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return float(text)
