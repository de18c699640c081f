"""Tells whether the user's loss, and the metric that chooses weights, are as a run had them."""

from locant.config.schema import Config
from locant.errors import InputError
from locant.plugins.registry import OWN_FUNCTIONS, Kind, OwnFunction
from locant.runs.folder import RunFolder


def own_functions(config: Config) -> dict[str, OwnFunction]:
    """The user's functions that training calls, each under words such as `loss 'focal'`."""
    used: list[tuple[Kind, str]] = [("loss", config.train.loss), ("metric", config.decode.best_by)]
    return {
        f"{k} {name!r}": OWN_FUNCTIONS[k, name] for k, name in used if (k, name) in OWN_FUNCTIONS
    }


def record_own_code(run: RunFolder, config: Config) -> None:
    if functions := own_functions(config):
        run.annotate(own_code={what: each.sha256 for what, each in functions.items()})


def refuse_edited_code(run: RunFolder, config: Config) -> None:
    """Refuses `config` if it calls a function that has changed since the run trained with it."""
    recorded = run.manifest().get("own_code", {})
    for what, now in own_functions(config).items():
        if recorded.get(what, now.sha256) != now.sha256:
            raise InputError(
                f"the code of the {what} has changed since {run.path} started. Restore it, or "
                "register the new code under another name."
            )
