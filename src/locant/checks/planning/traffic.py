"""Counts the kernels that a compiled program launches, and the bytes that they move.

The program is read from its optimised HLO text. A kernel moves its operands and its results. Of an
array that it only slices, or updates in place, it moves just that part. No cache is modelled, so
the bytes are an estimate.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

_HEADER = re.compile(r"(ENTRY )?%([\w.-]+) .*\{$")
_INSTRUCTION = re.compile(r"\s+(ROOT )?%([\w.-]+) = (.*?) ([a-z][\w-]*)\((.*?)\)(?:, (.*))?$")
_ARRAY = re.compile(r"(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_NAME = re.compile(r"%([\w.-]+)")


class Instruction(NamedTuple):
    name: str
    opcode: str
    sizes: tuple[int, ...]  # the bytes of each array in its result
    arguments: str
    attributes: str

    @property
    def size(self) -> int:
        return sum(self.sizes)

    @property
    def operands(self) -> list[str]:
        return _NAME.findall(self.arguments)

    def called(self, *roles: str) -> list[str]:
        """The computations that it names in any of these attributes, such as `body`."""
        found = re.findall(rf"\b(?:{'|'.join(roles)})=(%[\w.-]+|\{{.*?\}})", self.attributes)
        return _NAME.findall(" ".join(found))


class Computation(NamedTuple):
    instructions: dict[str, Instruction]
    root: Instruction

    def operands(self, instruction: Instruction) -> list[Instruction]:
        return [self.instructions[name] for name in instruction.operands]

    def users(self, instruction: Instruction) -> list[Instruction]:
        return [each for each in self.instructions.values() if instruction.name in each.operands]


class Program(NamedTuple):
    computations: dict[str, Computation]
    entry: Computation


def parse(text: str) -> Program:
    computations: dict[str, Computation] = {}
    instructions: dict[str, Instruction] = {}
    for line in text.splitlines():
        if header := _HEADER.match(line):
            computation, instructions = header[2], {}
            if header[1]:
                entry = computation
        elif found := _INSTRUCTION.match(line):
            is_root, name, shape, opcode, arguments, attributes = found.groups("")
            instructions[name] = Instruction(name, opcode, _sizes(shape), arguments, attributes)
            if is_root:
                computations[computation] = Computation(instructions, instructions[name])
    return Program(computations, computations[entry])


def _sizes(shape: str) -> tuple[int, ...]:
    return tuple(
        math.prod(map(int, filter(None, sides.split(",")))) * int(bits or 8) // 8
        for _, bits, sides in _ARRAY.findall(shape)
    )


_FREE = {
    "add-dependency",
    "after-all",
    "bitcast",
    "constant",
    "get-tuple-element",
    "opt-barrier",
    "parameter",
    "tuple",
}
_SLICES = {"slice", "dynamic-slice", "gather"}
_COLLECTIVES = {"all-gather", "all-reduce", "all-to-all", "collective-permute", "reduce-scatter"}


class Kernel(NamedTuple):
    instruction: Instruction
    launches: int
    read: int  # bytes, in one launch
    written: int


class Collectives(NamedTuple):
    calls: int
    bytes: int  # of the whole arrays, before a scatter or after a gather


class Traffic(NamedTuple):
    kernels: int
    bytes_moved: int
    collectives: dict[str, Collectives]


def count(text: str) -> Traffic:
    """The traffic on one device, in one call of the program with this optimised HLO."""
    program = parse(text)
    found = list(_launched(program, program.entry, 1))
    calls, sizes = Counter[str](), Counter[str]()
    for instruction, launches, read, written in found:
        if (kind := instruction.opcode.removesuffix("-start")) in _COLLECTIVES:
            calls[kind] += launches
            sizes[kind] += launches * max(read, written)
    return Traffic(
        kernels=sum(kernel.launches for kernel in found),
        bytes_moved=_moved(found),
        collectives={kind: Collectives(calls[kind], sizes[kind]) for kind in sorted(calls)},
    )


def _moved(found: list[Kernel]) -> int:
    return sum(kernel.launches * (kernel.read + kernel.written) for kernel in found)


def _launched(program: Program, computation: Computation, times: int) -> Iterator[Kernel]:
    def inside(name: str, repeats: int = 1) -> list[Kernel]:
        return list(_launched(program, program.computations[name], times * repeats))

    for each in computation.instructions.values():
        if each.opcode == "while":
            # XLA tests the condition only if the trip count is unknown. One trip is then assumed.
            trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', each.attributes)
            yield from inside(each.called("body")[0], int(trips[1]) if trips else 1)
            yield from [] if trips else inside(each.called("condition")[0])
        elif each.opcode == "conditional":
            branches = each.called("branch_computations", "true_computation", "false_computation")
            yield from max(map(inside, branches), key=_moved)
        elif each.opcode in ("call", "async-start"):
            yield from inside(each.called("to_apply", "calls")[0])
        elif each.opcode == "fusion":
            fused = program.computations[each.called("calls")[0]]
            parameters = [x for x in fused.instructions.values() if x.opcode == "parameter"]
            read = sum(_read(fused, x) for x in parameters)
            yield Kernel(each, times, read, _written(fused, fused.root))
        elif each.opcode not in _FREE and not each.opcode.endswith("-done"):
            operands = {x.name: x for x in computation.operands(each)}.values()
            read = sum(_read_by(computation, x, each) for x in operands)
            yield Kernel(each, times, read, _written(computation, each))


def _read(fused: Computation, array: Instruction) -> int:
    """The bytes of an array that the instructions of a fusion read between them."""
    users = fused.users(array)
    parts = sum(_read_by(fused, array, user) for user in users)
    return min(array.size, parts) if users else array.size


def _read_by(computation: Computation, array: Instruction, user: Instruction) -> int:
    is_first = user.operands[0] == array.name
    if user.opcode == "bitcast":
        return _read(computation, user)
    if user.opcode in _SLICES and is_first:
        return min(array.size, user.size)
    if user.opcode == "dynamic-update-slice" and is_first:
        return 0
    return array.size


def _written(computation: Computation, result: Instruction) -> int:
    operands = computation.operands(result)
    if result.opcode in ("tuple", "bitcast"):
        return sum(_written(computation, operand) for operand in operands)
    if result.opcode == "dynamic-update-slice":
        return operands[1].size
    if result.opcode.endswith("-start"):  # the result of a start may repeat its operands
        return sum(done.size for done in computation.users(result))
    if "__cublas" in result.attributes and len(result.sizes) > 1:
        return sum(result.sizes[:-1])  # the last is scratch space
    return result.size
