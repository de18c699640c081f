"""XLA's GPU compiler, on a machine that need have no GPU."""

from importlib.metadata import entry_points
from typing import Any

import jax
from jax.experimental import topologies

from locant.checks.planning.cards import Card
from locant.errors import InputError


def absent_devices(card: Card, count: int) -> list[Any]:
    """Devices that programs can be compiled for, but not run on. The process opens no real card."""
    if not any("cuda" in plugin.name for plugin in entry_points(group="jax_plugins")):
        raise InputError(
            "planning needs XLA's GPU compiler, which runs on Linux without a GPU. In locant's "
            'folder: pip install --constraint constraints.txt --editable ".[plan]"'
        )
    jax.config.update("jax_platforms", "cpu")
    # A real card must not find these programs, for which no kernel was timed.
    jax.config.update("jax_enable_compilation_cache", False)
    return topologies.get_topology_desc(
        platform="cuda", target_config=card.target_config, topology=f"1x1x{count}"
    ).devices
