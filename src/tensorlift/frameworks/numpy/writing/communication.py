"""Maps over devices, their collectives, MPI, and printing."""

from __future__ import annotations

from tensorlift.frameworks.numpy.writing.table import helpers_in, np, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, builtin, to_node
from tensorlift.printing.eager.devices import DeviceRules
from tensorlift.printing.mpi import mpi_rules
from tensorlift.printing.operands import items_of, keywords_of

UFUNCS = {"sum": np.add, "max": np.maximum, "min": np.minimum}

writes.table.update(DeviceRules(np.concatenate, np.stack, np.zeros_like, UFUNCS).table())
writes.table.update(mpi_rules(helpers_in("mpi")))


@writes(ops.print_formatted)
def write_print(arguments: Code, keywords: Code, *, format: str, ordered: bool) -> Code:
    text, items, named = Code(to_node(format)), items_of(arguments), keywords_of(keywords)
    return builtin("print")(
        text.format(*items, **named) if "{" in format or "}" in format else text
    )
