"""The `locant` command: runs one subcommand, and turns its failure into a message."""

import io
import logging
import os
import signal
import sys
from collections.abc import Sequence

from absl.logging import get_absl_logger

from locant.cli.allocator import keep_freed_memory
from locant.cli.arguments import parse
from locant.errors import Interrupted, LocantError

_USERS_MISTAKES = (
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)


def main() -> None:
    keep_freed_memory()
    _quieten_orbax()
    signal.signal(signal.SIGTERM, _interrupt)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # whatever the locale
    sys.exit(run(sys.argv[1:]))


def run(argv: Sequence[str]) -> int:
    try:
        arguments = parse(argv)
        _load_plugins(getattr(arguments, "plugin", []))
        arguments.execute(arguments)
        sys.stdout.flush()
    except LocantError as error:
        return _fail(f"error: {error}", error.exit_status)
    except BrokenPipeError:
        # The reader has had enough. Python would try the pipe again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        return _fail(f"error: {cause}.", 2 if isinstance(error, _USERS_MISTAKES) else 1)
    except KeyboardInterrupt as stop:
        resume = "Run the same command to go on." if argv[0] in ("train", "sweep") else ""
        message = " ".join(filter(None, ["stopped.", str(stop), resume]))
        return _fail(message, getattr(stop, "exit_status", 128 + signal.SIGINT))
    return 0


def _load_plugins(sources: list[str]) -> None:
    for source in sources:
        from locant.positions.plugins import load

        load(source)


def _fail(message: str, status: int) -> int:
    print(f"locant: {message}", file=sys.stderr)
    return status


def _quieten_orbax() -> None:
    """Silences the traceback that Orbax prints for each array, beside the error it raises."""

    def report(unraisable: "sys.UnraisableHookArgs") -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = report
    get_absl_logger().setLevel(logging.CRITICAL)


def _interrupt(number: int, _: object) -> None:
    raise Interrupted(number)
