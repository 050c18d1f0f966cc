"""Maps over devices, MPI as `torch.distributed`, and printing."""

from __future__ import annotations

from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.torch.functions.table import helpers_in, torch, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, builtin, module, unless
from tensorlift.pivot.definitions import DEFINITIONS
from tensorlift.pivot.notes import note
from tensorlift.printing.eager.devices import DeviceRules
from tensorlift.printing.eager.dtypes import dtype_in
from tensorlift.printing.lowering import Rule
from tensorlift.printing.operands import items_of, keywords_of

dist, distributed = module("torch.distributed", alias="dist"), helpers_in("distributed")

_REDUCERS = {"sum": torch.add, "max": torch.maximum, "min": torch.minimum}
_NAMES = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "bcast": "broadcast",
}
_REDUCTIONS = {"PROD": "PRODUCT", "LAND": "MIN", "LOR": "MAX"}

writes.table.update(DeviceRules(torch.cat, torch.stack, torch.zeros_like, _REDUCERS).table())
writes.table[ops.require_process] = lambda size, rank: distributed.require_process(
    size=size, rank=unless(rank, None)
)


def _mpi_rule(name: str) -> Rule:
    def write(*operands: Code, communicator: str, combine: Any = None, **numbers: Any) -> Code:
        if communicator == "self":
            raise UnsupportedError(
                "`MPI.COMM_SELF` has no counterpart in `torch.distributed`",
                help="leave out the call, which involves no other process",
            )
        if combine == "LXOR" or (combine in ("LAND", "LOR") and dtype_in(*operands) != "bool"):
            raise UnsupportedError(
                f"`torch.distributed` has no `MPI.{combine}` for `{dtype_in(*operands)}`",
                help="use a bitwise reduction",
            )
        for key in numbers.keys() & {"tag", "sendtag", "recvtag"}:
            if numbers[key] is None:
                message = "`torch.distributed` has no wildcard tag, so this waits for the tag 0"
                note("changed", "mpi-tag", message)
            numbers[key] = numbers[key] or OMIT
        reduction = getattr(dist.ReduceOp, _REDUCTIONS.get(combine, combine)) if combine else OMIT
        function = getattr(dist if name == "barrier" else distributed, _NAMES.get(name, name))
        return function(*operands, reduction, **numbers)

    return write


for _name, _definition in DEFINITIONS.items():
    if _name.startswith("mpi_"):
        writes.table[_definition] = _mpi_rule(_name.removeprefix("mpi_"))


@writes(ops.print_formatted)
def write_print(arguments: Code, keywords: Code, *, format: str, ordered: bool) -> Code:
    if "{" not in format and "}" not in format:
        return builtin("print")(format)
    return helpers_in("printing").print_values(
        format, *items_of(arguments), **keywords_of(keywords)
    )
