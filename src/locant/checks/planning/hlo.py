"""Reads the text of a program that XLA has optimised."""

import math
import re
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
