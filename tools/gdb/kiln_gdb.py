"""Shows Kiln's tensors and shapes in gdb. To load it: source kiln_gdb.py

Printing only reads memory, so it also works on a core dump. `kiln-values` runs code in the program.
"""

import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import gdb

# In the order of kiln::DType, each with its format for `struct`.
DTYPES = {
    "f32": "f", "f64": "d", "f16": "e", "bf16": "H", "qfloat": "", "i64": "q", "i32": "i", "i16": "h", "i8": "b",
    "u8": "B", "u16": "H", "u32": "I", "u64": "Q", "bool": "?", "c64": "ff", "c128": "dd",
}  # fmt: skip
DEVICES = ("cpu", "cuda", "opencl")
LISTS = ("kiln::Shape", "kiln::Strides", "kiln::Axes", "kiln::Indices")
EDGE_ITEMS = 3


class Table(NamedTuple):
    """kiln::detail::DebuggerTable."""

    storage: int
    shape: int
    strides: int
    offset: int
    dtype: int
    node: int
    block: int
    state: int
    device: int
    data: int
    readable_copy: int


def read(layout: str, address: int) -> tuple[Any, ...]:
    return struct.unpack(layout, gdb.selected_inferior().read_memory(address, struct.calcsize(layout)))


def read_table() -> Table:
    address = gdb.parse_and_eval("(unsigned long) &'kiln::detail::debugger_table'")
    return Table(*read(f"{len(Table._fields)}Q", int(address)))


def read_list(address: int) -> list[int]:
    *values, rank = read("8qi", address)
    if not 0 <= rank <= len(values):
        raise gdb.MemoryError
    return values[:rank]


def shortest(value: float, layout: str) -> str:
    """The fewest digits that read back to the same value."""
    if layout != "d" and math.isfinite(value):
        for digits in range(1, 10):
            rounded = float(f"{value:.{digits}g}")
            try:
                if struct.pack(layout, rounded) == struct.pack(layout, value):
                    return repr(rounded)
            except OverflowError:
                continue
    return repr(value)


def element_text(dtype: str, data: int, position: int) -> str:
    layout = DTYPES[dtype]
    value, *imaginary = read(layout, data + position * struct.calcsize(layout))
    if imaginary:
        real_text, imaginary_text = shortest(value, layout[0]), shortest(imaginary[0], layout[1])
        return f"{real_text}{'' if imaginary_text.startswith('-') else '+'}{imaginary_text}i"
    if dtype == "bf16":
        return shortest(struct.unpack("f", struct.pack("I", value << 16))[0], "f")
    return shortest(value, layout) if isinstance(value, float) else str(value).lower()


def nested(axes: list[tuple[int, int]], position: int, cut: bool, element: Callable[[int], str]) -> str:
    """The elements at `position` along `axes`, which are sizes and strides."""
    if not axes:
        return element(position)
    size, stride = axes[0]

    def entries(start: int, stop: int) -> list[str]:
        return [nested(axes[1:], position + index * stride, cut, element) for index in range(start, stop)]

    if cut and size > 2 * EDGE_ITEMS:
        return f"[{', '.join([*entries(0, EDGE_ITEMS), '...', *entries(size - EDGE_ITEMS, size)])}]"
    return f"[{', '.join(entries(0, size))}]"


def describe(view: int, table: Table) -> tuple[str, str]:
    """The type of the tensor whose `View` is at that address, and its values."""
    shape = read_list(view + table.shape)
    (code,) = read("B", view + table.dtype)
    dtype = list(DTYPES)[code]
    (storage,) = read("P", view + table.storage)
    (block,) = read("P", storage + table.block)
    device, index = read("Bi", block + table.device)

    heading = f"{dtype} {shape}"
    if device != 0:
        heading += f" on {DEVICES[device]}:{index}"
    if read("P", view + table.node) != (0,):
        heading += " tracked"
    if 0 in shape:
        return heading, "[]"
    if read("i", block + table.state) != (0,):
        return heading, "<pending: use kiln-values>"
    if device != 0 or dtype == "qfloat":
        return heading, "<use kiln-values>"

    (data,) = read("P", block + table.data)
    (offset,) = read("q", view + table.offset)
    limit = gdb.parameter("print elements")
    axes = list(zip(shape, read_list(view + table.strides), strict=True))
    cut = bool(limit) and math.prod(shape) > limit
    return heading, nested(axes, offset, cut, lambda position: element_text(dtype, data, position))


def type_name(value: gdb.Value) -> str:
    return str(value.type.strip_typedefs().unqualified().tag or "")


def view_of(value: gdb.Value) -> int | None:
    """The address of a tensor's `View`, or None for any other value."""
    if value.type.code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF):
        value = value.referenced_value()
    name = type_name(value)
    if not (name.startswith("kiln::Tensor<") and name.endswith(">")):
        return None
    # A handle is one pointer. Clang may leave its members out of the debugging information.
    if value.address is not None:
        return int(read("P", int(value.address))[0])
    is_typed = any(field.name == "any_" for field in value.type.strip_typedefs().fields())
    return int((value["any_"] if is_typed else value)["view_"])


class Text:
    """A pretty-printer. A variable that has not been constructed yet holds anything."""

    def __init__(self, make: Callable[[], str]) -> None:
        self._make = make

    def to_string(self) -> str:
        try:
            return self._make()
        except (gdb.MemoryError, IndexError, OverflowError, ValueError):
            return "<not constructed>"


def tensor_text(view: int) -> str:
    return "Tensor <no value>" if view == 0 else "Tensor {} = {}".format(*describe(view, read_table()))


def printer_for(value: gdb.Value) -> Text | None:
    if value.is_optimized_out:
        return None
    if type_name(value) in LISTS and value.address is not None:
        return Text(lambda: str(read_list(int(value.address))))
    view = view_of(value)
    return None if view is None else Text(lambda: tensor_text(view))


class Values(gdb.Command):  # type: ignore[misc]
    """Print a tensor that is pending, quantized or on a GPU, by having the program compute a copy.
    Usage: kiln-values EXPRESSION"""

    def invoke(self, argument: str, _from_terminal: bool) -> None:
        view = view_of(gdb.parse_and_eval(argument))
        if not view:
            raise gdb.GdbError(f"{argument} is not a tensor with a value")
        table = read_table()
        copy = int(gdb.parse_and_eval(f"((unsigned long (*)(unsigned long)) {table.readable_copy})({view})"))
        if copy == 0:
            raise gdb.GdbError(f"{argument} cannot be computed")
        gdb.write(f"Tensor {describe(view, table)[0]} = {describe(copy, table)[1]}\n")


gdb.pretty_printers.append(printer_for)
Values("kiln-values", gdb.COMMAND_DATA, gdb.COMPLETE_EXPRESSION)
