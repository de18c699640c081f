"""Runs every property on a scheme, in an encoder, a decoder and cross-attention."""

import traceback
from collections.abc import Callable, Iterator
from typing import NamedTuple

from locant.checks.conformance import properties
from locant.checks.conformance.probe import Probe, Role
from locant.checks.conformance.properties import Violation
from locant.errors import LocantError
from locant.positions.base import PositionScheme
from locant.positions.parser import parse
from locant.positions.registry import SCHEMES
from locant.system.terminal import note


class Property(NamedTuple):
    require: Callable[[Probe], None]
    applies: Callable[[Probe], bool] = lambda probe: True
    otherwise: str = ""  # the reason to give if it applies to no stack


def _is_causal(probe: Probe) -> bool:
    return probe.stack.causal


def _in_self_attention(probe: Probe) -> bool:
    return probe.role != "cross-attention"


def _claims_shift_invariance(probe: Probe) -> bool:
    """A rotation cancels only between queries and keys, and another term may read either alone."""
    terms = probe.terms
    rotates = any(term.rotate is not PositionScheme.rotate for term in terms)
    claimed = all(term.shift_invariant for term in terms) and not (rotates and len(terms) > 1)
    return claimed and _in_self_attention(probe)


def _claims_blocks(probe: Probe) -> bool:
    claimed = any(term.works_in_blocks for term in probe.terms)
    return claimed and not probe.scheme.needs_whole_sequence() and _in_self_attention(probe)


PROPERTIES = {
    "causality": Property(properties.causality, _is_causal, "encoder only"),
    "padding": Property(properties.padding),
    "packing": Property(properties.packing),
    "cached decoding": Property(properties.cached_decoding, _is_causal, "encoder only"),
    "beam search": Property(properties.beam_search, _is_causal, "encoder only"),
    "gradients": Property(properties.gradients),
    "bfloat16": Property(properties.bfloat16, _in_self_attention),
    "shift invariance": Property(
        properties.shift_invariance, _claims_shift_invariance, "not claimed"
    ),
    "blocks": Property(properties.blocks, _claims_blocks, "not claimed"),
}


class Verdict(NamedTuple):
    name: str
    faults: list[str]  # the first fault in each role
    skipped: str  # the reason, if it was skipped


def check(scheme: str) -> Iterator[Verdict]:
    probes = probes_of(scheme)
    for name in PROPERTIES:
        yield verdict(name, probes)


def probes_of(scheme: str) -> list[Probe]:
    """A probe for each role that the scheme accepts. A causal scheme refuses the encoder's."""
    roles: list[Role] = ["encoder", "decoder"]
    if all(SCHEMES[term.name].serves_cross_attention for term in parse(scheme)):
        roles.append("cross-attention")
    probes, refusals = [], []
    for role in roles:
        try:
            probes.append(Probe(scheme, role))
        except LocantError as refusal:
            refusals.append((role, refusal))
    if not probes:
        raise refusals[-1][1]
    for role, reason in refusals:
        note(f"Not checked as {role}: {reason}")
    return [probe for probe in probes if probe.terms]


def verdict(name: str, probes: list[Probe]) -> Verdict:
    require, applies, otherwise = PROPERTIES[name]
    chosen, faults = list(filter(applies, probes)), []
    for probe in chosen:
        try:
            require(probe)
        except Violation as fault:
            faults.append(f"{probe.role}, {fault}")
        except Exception as error:
            faults.append(f"{probe.role}, {_crash(error, probe)}")
    return Verdict(name, faults, "" if chosen else otherwise)


def _crash(error: Exception, probe: Probe) -> str:
    """Describes an exception, with the scheme's line if one of its hooks raised it."""
    where = "with what the hooks returned"
    for frame, line in traceback.walk_tb(error.__traceback__):
        code, owner = frame.f_code, frame.f_locals.get("self")
        if type(owner) in probe.terms and not frame.f_globals["__name__"].startswith("flax."):
            where = f"{code.co_name} ({code.co_filename}, line {line})"
    first_line = str(error).partition("\n")[0]
    return f"{where}: {type(error).__name__}: {first_line}"
