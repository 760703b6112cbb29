"""Instructions as bytes: an opcode, then each field in order, little-endian, with no gaps."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect

from penhold.errors import Fault, ProgramError
from penhold.spec.affine import Affine
from penhold.spec.isa import OPCODES, Instruction, Modify

_OPCODE_OF = {kind: bytes([opcode]) for opcode, kind in OPCODES.items()}
_SIZES = {code: struct.calcsize(f"<{code}") for code in "?Biqd"}


class Layout(NamedTuple):
    """How one kind of instruction maps to the numbers of its encoding."""

    formats: str  # a `struct` code for each number
    names: list[str]
    places: list[tuple[int, int]]  # of each: how many bytes before the end it starts, and its size
    packer: struct.Struct
    flatten: Callable[[Instruction], list[Any]]
    nest: Callable[[Sequence[Any]], list[Any]]


@cache
def layout(kind: type[Instruction]) -> Layout:
    """Both directions are compiled from the fields, as `dataclasses` compiles its methods."""
    formats: list[str] = []
    names: list[str] = []
    flat: list[str] = []

    def walk(info: inspect.Type, name: str) -> str:
        """Lay out a field, and return the expression that rebuilds it from the numbers `n`."""
        at = len(names)
        if isinstance(info, inspect.StructType):
            parts = (walk(field.type, f"{name}.{field.name}".lstrip(".")) for field in info.fields)
            return f"[{', '.join(parts)}]"
        if isinstance(info, inspect.VarTupleType):  # a length byte, then room for the longest
            room = info.max_length or 0
            formats.append("B" + _format(info.item_type) * room)
            names.extend([f"len({name})", *(f"{name}[{i}]" for i in range(room))])
            flat.append(f"len(i.{name}), *i.{name}, *{(0,) * room}[len(i.{name}):]")
            return f"n[{at + 1} : {at + 1} + n[{at}]]"
        formats.append(_format(info))
        names.append(name)
        flat.append(f"i.{name}")
        return f"n[{at}]"

    nest = eval(f"lambda n: {walk(inspect.type_info(kind), '')}")
    codes = "".join(formats)
    sizes = [_SIZES[code] for code in codes]
    places = list(zip([*accumulate(sizes[::-1])][::-1], sizes, strict=True))
    flatten = eval(f"lambda i: [{', '.join(flat)}]")
    return Layout(codes, names, places, struct.Struct(f"<{codes}"), flatten, nest)


def encode(instructions: Iterable[Instruction]) -> bytes:
    """The bytes of a program. A field that holds an `Affine` gets its `Modify` prefixes."""
    return b"".join(piece for instruction in instructions for piece in pieces(instruction))


def pieces(instruction: Instruction) -> list[bytes]:
    """The encoding of each prefix that an instruction needs, then its own."""
    return pack(type(instruction), layout(type(instruction)).flatten(instruction))


def pack(kind: type[Instruction], numbers: list[Any]) -> list[bytes]:
    """The `pieces` of the instruction that has these numbers."""
    form, opcode = layout(kind), _OPCODE_OF[kind]
    try:
        return [opcode + form.packer.pack(*numbers)]
    except struct.error:  # some numbers are known only at run time
        prefixes: list[bytes] = []
        for field, number in enumerate(numbers):
            if isinstance(number, Affine):
                numbers[field] = number.constant
                prefixes += (encode([Modify(field, *term)]) for term in number.terms)
        return [*prefixes, opcode + form.packer.pack(*numbers)]


def decode(program: bytes) -> Iterator[tuple[int, Instruction]]:
    """Each instruction of a program, prefixes included, with the offset of its end."""
    known: dict[bytes, Instruction] = {}  # tiles take turns in a few slots, so many are the same
    offset, end, sizes = 0, len(program), [0] * 256
    while offset < end:
        opcode, start = program[offset], offset
        offset += sizes[opcode]
        if (instruction := known.get(program[start:offset])) is None:
            if (kind := OPCODES.get(opcode)) is None:
                raise ProgramError(
                    Fault.ILLEGAL_INSTRUCTION, f"byte {start} holds no opcode: {opcode}"
                )
            packer = layout(kind).packer
            sizes[opcode] = 1 + packer.size
            if (offset := start + sizes[opcode]) > end:
                raise ProgramError(
                    Fault.ILLEGAL_INSTRUCTION, f"the last {kind.__name__} is cut off"
                )
            numbers = packer.unpack_from(program, start + 1)
            instruction = known[program[start:offset]] = from_numbers(kind, numbers)
        yield offset, instruction


def from_numbers(kind: type[Instruction], numbers: Sequence[Any]) -> Instruction:
    try:
        return msgspec.convert(layout(kind).nest(numbers), kind)
    except msgspec.ValidationError as error:
        raise ProgramError(Fault.ILLEGAL_INSTRUCTION, f"{kind.__name__}: {error}") from None


def _format(info: inspect.Type) -> str:
    match info:
        case inspect.BoolType():
            return "?"
        case inspect.FloatType():
            return "d"
        case inspect.EnumType():
            return "B"
        case inspect.IntType(le=int(most)):
            return "B" if most < 128 else "i"
    return "q"
