"""locant doctor"""

import json
from argparse import ArgumentParser, Namespace

from locant.cli.flags import add_json
from locant.errors import LocantError


def add_arguments(parser: ArgumentParser) -> None:
    add_json(parser)


def run(arguments: Namespace) -> None:
    from locant.checks.doctor import examine
    from locant.system.jax_runtime import keep_compiled_programs

    keep_compiled_programs()
    checks = []
    for check in examine():
        checks.append(check)
        if not arguments.json:
            print(f"{check.name:<18}{check.status:<9}{check.detail}", flush=True)
    if arguments.json:
        print(json.dumps({"checks": [check._asdict() for check in checks]}))
    if failed := [check.name for check in checks if check.status == "failed"]:
        raise LocantError(f"these checks failed: {', '.join(failed)}.")
