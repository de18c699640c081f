"""A plan for people, and as JSON."""

from typing import Any

from tabulate import tabulate

from locant.checks.planning.memory import usable_bytes
from locant.checks.planning.plan import Plan
from locant.nouns import count_of


def as_json(plan: Plan) -> dict[str, Any]:
    return {
        "card": plan.card.name,
        "devices": plan.devices,
        "dtype": plan.config.model.dtype,
        "parameters": plan.parameters,
        "bytes_per_device": plan.memory.total,
        "fits": plan.fits,
        "advice": plan.advice,
        "kernels": plan.traffic.kernels,
        "bytes_moved": plan.traffic.bytes_moved,
        "collectives": {kind: x._asdict() for kind, x in plan.traffic.collectives.items()},
        "flops": plan.flops,
        "hours": plan.hours,
    }


def in_words(plan: Plan) -> str:
    memory, traffic, train = plan.memory, plan.traffic, plan.config.train
    limits = ", ".join(f"{figure(1000 * time)} ms of {name}" for name, time in plan.seconds.items())
    collectives = [
        f"{calls:,} x {kind} ({size(bytes)})"
        for kind, (calls, bytes) in traffic.collectives.items()
    ]
    rows = {
        "devices": f"{plan.devices} x {plan.card.name}, in {plan.config.model.dtype}",
        "parameters": f"{plan.parameters:,}",
        "memory": f"{size(memory.total)} on each device, of which {size(memory.state)} are "
        "weights and optimiser state",
        "fits": f"{'yes' if plan.fits else 'no'}: JAX takes {size(usable_bytes(plan.card))} of the "
        f"card's {size(plan.card.memory)}. {plan.advice}",
        "kernels": f"{traffic.kernels:,} on each device in an update, which move "
        f"{size(traffic.bytes_moved)}",
        "collectives": ", ".join(collectives) or "none",
        "an update": f"at least {limits}",
        "hours": f"at least {figure(plan.hours)} for {count_of(train.steps, 'steps')}. This is an "
        "estimate, at the card's peak rates",
    }
    return "\n".join(f"{name:<13}{text}".rstrip() for name, text in rows.items())


def as_table(plans: dict[str, Plan]) -> str:
    """A line for each variant of a sweep, and advice for those that do not fit."""
    rows = [
        [label, size(plan.memory.total), "yes" if plan.fits else "no", figure(plan.hours)]
        for label, plan in plans.items()
    ]
    headers = ["variant", "memory a device", "fits", "hours a run, at least"]
    table = tabulate(rows, headers, colalign=["left"] + ["right"] * 3, disable_numparse=True)
    first = next(iter(plans.values()))
    closing = f"These are estimates for {first.devices} x {first.card.name} a run, at peak rates."
    advice = [f"{label}: {plan.advice}" for label, plan in plans.items() if not plan.fits]
    return "\n".join([table, "", closing, *advice])


def size(count: float) -> str:
    return f"{figure(count / 1e9)} GB" if count >= 1e8 else f"{figure(count / 1e6)} MB"


def figure(number: float) -> str:
    """Two significant digits, or more if they come before the point."""
    return (
        f"{number:,.0f}" if number >= 10 else f"{float(f'{number:.2g}'):f}".rstrip("0").rstrip(".")
    )
