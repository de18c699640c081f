"""The `locant` command: runs one subcommand, and turns its failure into a message."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence

from absl.logging import get_absl_logger

from locant.cli.arguments import parse
from locant.cli.standard_streams import open_standard_streams
from locant.errors import Interrupted, LocantError
from locant.system.devices import has_gpu, keep_freed_memory

_SECONDS_TO_SIGNAL_AGAIN = 0.05
_RESUMABLE = {"train", "sweep", "benchmark"}
_USERS_MISTAKES = (
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)


def main() -> None:
    if sys.platform == "win32":
        sys.exit(_fail("error: locant runs on Linux and macOS. On Windows, use WSL 2.", 2))
    keep_freed_memory()
    if not has_gpu():  # or the compiler that `plan` needs would complain of CUDA in every command
        os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")
    get_absl_logger().setLevel(logging.CRITICAL)  # Orbax logs each error that it raises
    sys.unraisablehook = _report_unraisable
    signal.signal(signal.SIGTERM, _interrupt)
    open_standard_streams()
    sys.exit(run(sys.argv[1:]))


def run(argv: Sequence[str]) -> int:
    try:
        _execute(argv)
    except LocantError as error:
        return _fail(f"error: {error}", error.exit_status)
    except BrokenPipeError:  # the reader has had enough
        return 128 + signal.SIGPIPE
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        return _fail(f"error: {cause}.", 2 if isinstance(error, _USERS_MISTAKES) else 1)
    except KeyboardInterrupt as stop:
        resume = "Run the same command to go on." if _RESUMABLE & {*argv[:1]} else ""
        message = " ".join(filter(None, ["stopped.", str(stop), resume]))
        return _fail(message, getattr(stop, "exit_status", 128 + signal.SIGINT))
    return 0


def _execute(argv: Sequence[str]) -> None:
    try:
        arguments = parse(argv)
        _load_plugins(getattr(arguments, "plugin", []))
        arguments.execute(arguments)
    finally:
        sys.stdout.flush()


def _load_plugins(sources: list[str]) -> None:
    for source in sources:
        from locant.positions.plugins import load

        load(source)


def _fail(message: str, status: int) -> int:
    print(f"locant: {message}", file=sys.stderr)
    return status


def _report_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
    """Deals with an exception in a destructor or a callback, which Python cannot raise."""
    error = unraisable.exc_value
    if isinstance(error, KeyboardInterrupt):
        # The signal met the callback that JAX gives the garbage collector, or one like it.
        number = getattr(error, "signal_number", signal.SIGINT)
        threading.Timer(_SECONDS_TO_SIGNAL_AGAIN, os.kill, (os.getpid(), number)).start()
    elif str(error) != "Event loop is closed":  # Orbax's, for each array of a damaged checkpoint
        sys.__unraisablehook__(unraisable)


def _interrupt(number: int, _: object) -> None:
    raise Interrupted(number)
