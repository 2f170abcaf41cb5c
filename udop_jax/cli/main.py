"""Parses the command line, runs a subcommand, and turns its errors into one line."""

import argparse
import contextlib
import logging
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from udop_jax import __version__
from udop_jax.cli import (
    convert,
    demo,
    edit,
    evaluate,
    infer,
    inspect,
    plan,
    predict,
    prepare,
    read,
    train,
)
from udop_jax.errors import UdopError, unknown
from udop_jax.process import set_up_process

_COMMANDS = {
    "demo": demo,
    "read": read,
    "prepare": prepare,
    "inspect": inspect,
    "plan": plan,
    "train": train,
    "eval": evaluate,
    "infer": infer,
    "predict": predict,
    "edit": edit,
    "convert": convert,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="udop", description="UDOP, the document transformer, in JAX.")
    parser.add_argument("--version", action="version", version=f"udop-jax {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
    arguments, extra = parser.parse_known_args(
        [re.sub(r"^--gin\.", "--gin_bindings=", word) for word in argv]
    )
    if extra:
        options = re.findall(r"--[\w-]+", commands.choices[arguments.command].format_usage())
        parser.error(str(unknown("argument", extra[0].partition("=")[0], options)))
    return arguments


def run(argv: Sequence[str]) -> int:
    """Returns the exit status."""
    arguments = _parse(argv)
    try:
        return _COMMANDS[arguments.command].run(arguments) or 0
    except UdopError as error:
        print(f"udop {arguments.command}: {error}", file=sys.stderr)
    except BrokenPipeError:
        pass
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        print(f"udop {arguments.command}: {cause}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    except Exception as error:  # What a bucket refuses comes in TensorFlow's own classes.
        if not (type(error).__module__.startswith("tensorflow") and "gs://" in str(error)):
            raise
        print(f"udop {arguments.command}: {' '.join(str(error).split())}", file=sys.stderr)
    return 1


def _set_up_logging() -> None:
    own = logging.getLogger("udop_jax")
    own.setLevel(logging.INFO)
    own.addHandler(logging.StreamHandler())
    own.propagate = False


def main() -> NoReturn:
    set_up_process()
    _set_up_logging()
    status = run(sys.argv[1:])
    # Every file is closed by now. Tearing down TensorFlow takes seconds, and can hang after Ctrl-C.
    with contextlib.suppress(BrokenPipeError):
        sys.stdout.flush()
    if hosts := sys.modules.get("udop_jax.runner.hosts"):
        hosts.leave()
    os._exit(status)
