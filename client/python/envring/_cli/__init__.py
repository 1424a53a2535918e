"""The envring command."""

import argparse
import contextlib
import sys

import envring
from envring._cli import run


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="envring", description=envring.__doc__)
    parser.add_argument("--version", action="version", version=f"envring {envring.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("run", help="run an unedited script or module on envring's classes")
    return parser


def main() -> None:
    # These hand the rest of the line to another program, so argparse must not look at it.
    if sys.argv[1:2] == ["run"]:
        return run.main(sys.argv[2:])
    arguments = _parser().parse_args()
    try:
        with contextlib.suppress(KeyboardInterrupt):
            arguments.action(arguments)
    except (envring.Error, ValueError, OSError) as error:
        sys.exit(f"envring: {error}")
