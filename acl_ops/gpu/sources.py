"""The text of GPU kernels: a formula on its own, or as the end of a contraction."""

from pathlib import Path
from typing import NamedTuple

from acl_ops.formula import Formula, Kind, Value, Variable, when
from acl_ops.formula.tracing import Parameters, Total, body_of, tracing
from acl_ops.gpu.printer import WORDS_PER_ARRAY, Printer

FOLDER = Path(__file__).parent / "kernels"


class Source(NamedTuple):
    text: str  # to follow the prelude and common.h
    parameters: Parameters
    word_count: int  # from ARRAY_WORDS on


def formula_source(formula: Formula) -> Source:
    """An invocation does one index."""
    printer = Printer()
    with tracing(printer) as parameters:
        body = body_of(formula, parameters, lambda root: root)
        rest, index = Variable(Value(Kind.INT, "item")), []
        for extent in parameters.symbols(formula.shape, lambda root: root.shape)[:0:-1]:
            index.append(position := Variable(0))
            with when(extent > 1):  # dividing is slow
                position.set(rest % extent)
                rest.set(rest // extent)
        body(tuple(part.now() for part in (rest, *reversed(index))))
    return _source("formula", printer, parameters, formula, 0)


def contraction_source(name: str, finish: Formula, sums: Kind, own_buffers: int) -> Source:
    printer = Printer()
    with tracing(printer) as parameters:
        index = tuple(Value(Kind.INT, axis) for axis in ("group", "n", "y", "x", "column"))
        body_of(finish, parameters, lambda root: root, fused=True)(index, Total(Value(sums, "total")))
    source = _source(name, printer, parameters, finish, own_buffers)
    return source._replace(text=(FOLDER / "contraction.h").read_text("ascii") + source.text)


def _source(
    name: str, printer: Printer, parameters: Parameters, formula: Formula, first_binding: int
) -> Source:
    count = len(parameters.views(formula))
    roles = ["OUTPUT" if f"array{n}" in printer.written else "INPUT" for n in range(count)]
    buffers = [f"{role}({first_binding + n}, Array{n}, uint, array{n})" for n, role in enumerate(roles)]
    macros = f"#define WORDS (ARRAY_WORDS + {WORDS_PER_ARRAY * count})\n#define ARRAYS {' '.join(buffers)}\n"
    text = (FOLDER / f"{name}.h").read_text("ascii").replace("FORMULA;", "\n".join(printer.lines))
    return Source(macros + text, parameters, WORDS_PER_ARRAY * count + parameters.word_count)
