"""Flax's recurrent cells, and the `RNN` and `Bidirectional` layers that run them.

A wrapper holds no weights, so it stands for its cell. Its calls are marked, and `read_recurrences`
then makes a layer over whole sequences of the cell, and brings the states into Flax's order.
"""

from __future__ import annotations

import ast
from typing import Any

from flax import linen, nnx

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.flax.reading.layers import with_attribute
from tensorlift.frameworks.flax.reading.options import setting
from tensorlift.lifting.rules import applied, require, series
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, from_node, to_node, type_of, unless, variable
from tensorlift.pivot.definitions import attributes_of, is_op
from tensorlift.pivot.evidence import examples, fixed, was
from tensorlift.pivot.info import clone, info, placed
from tensorlift.pivot.models import Program
from tensorlift.pivot.nodes import Apply, NewLayer, Op
from tensorlift.pivot.notes import translating
from tensorlift.pivot.scopes import Comprehension
from tensorlift.pivot.statements import assign, bound_names, fresh_name, read_names

_LSTMS = (nnx.LSTMCell, nnx.OptimizedLSTMCell, linen.LSTMCell, linen.OptimizedLSTMCell)
_SCAN = "scan"
"""The keyword that marks the call of a wrapper, and the attribute of a cell in a plain one."""
_SETTINGS = ("time_major", "return_carry", "reverse", "keep_order")


def cell(kind: str, in_features: Any, hidden_features: Any) -> Any:
    return ops.recurrent_cell.layer(
        cell=kind, in_features=in_features, units=hidden_features, bias=True
    )


def simple_cell(in_features: Any, hidden_features: Any, *, activation_fn: Any = None) -> Any:
    body = getattr(to_node(activation_fn), "body", None)
    known = activation_fn is None or is_op(body, ops.tanh, ops.relu)
    require("an `activation_fn` other than `tanh` and `relu`", known, True)
    return cell("relu" if is_op(body, ops.relu) else "tanh", in_features, hidden_features)


def call_cell(layer: Code, carry: Any, inputs: Code) -> Any:
    require("the rank of a cell's input", getattr(type_of(inputs), "rank", 2) <= 2, True)
    return applied(layer, inputs, state=carry)


def initial_carry(layer: Code, input_shape: Any) -> Any:
    def zeros() -> Code:
        units = ops.layer_setting(layer, name="features", choices=("units",), per_axis=False)
        if isinstance(input_shape, tuple | list):
            leading = input_shape[:-1]
        else:
            count = max(map(len, examples(input_shape)), default=2) - 1
            leading = [input_shape[axis] for axis in range(count)]
        return ops.full(0, shape=(*leading, units), dtype="float32")

    return (zeros(), zeros()) if was(layer, _LSTMS) else zeros()


def rnn(
    cell: Code, time_major: Any = False, return_carry: Any = False, reverse: Any = False,
    keep_order: Any = False,
) -> Any:  # fmt: skip
    """Its calls read the settings off the live layer, so they are fixed here."""
    info(to_node(cell)).observed = []  # From here on it is the wrapper, whose calls are others.
    plain = not any(fixed((time_major, return_carry, reverse, keep_order)))
    return (
        with_attribute(cell, _SCAN, True) if plain and isinstance(to_node(cell), NewLayer) else cell
    )


def bidirectional(
    forward_rnn: Code, backward_rnn: Code, *, time_major: Any = False, return_carry: Any = False
) -> Any:
    fixed((time_major, return_carry))
    # Rules would get a bare list as its items, without what was seen of the whole.
    pair = variable("list")([forward_rnn, backward_rnn])
    info(to_node(pair)).label = _SCAN
    return pair


def call_rnn(
    layer: Code, inputs: Code, *, initial_carry: Any = None, seq_lengths: Any = None,
    init_key: Any = None, **settings: Any,
) -> Any:  # fmt: skip
    require("the rank of a sequence", getattr(type_of(inputs), "rank", 3), 3)
    given = {name: fixed(settings.pop(name, None)) for name in _SETTINGS}
    require("the other arguments", [*settings], [])
    chosen = [name for name, on in given.items() if (setting(layer, name) if on is None else on)]
    chosen += ["both"] * was(layer, nnx.Bidirectional | linen.Bidirectional)
    optional = {"state": initial_carry, "lengths": seq_lengths}
    for name, value in optional.items():
        if value is not None and None in examples(value):
            optional[name] = fixed(value)
    extras = {name: unless(value, None) for name, value in optional.items()}
    return applied(layer, inputs, **extras, **{_SCAN: tuple(chosen)})


def read_recurrences(program: Program) -> None:
    references = References(program)
    for node in references.nodes:
        if isinstance(node, ast.Call) and info(node).label == _SCAN:
            references.replace(node, node.args[0])
    references = References(program)
    scanned: set[ast.AST] = set()
    stepped: set[ast.AST] = set()
    for call in reversed([*references.applications()]):
        given = {str(entry.arg): from_node(entry.value) for entry in call.keywords}
        wrapped = _SCAN in given
        holders = references.items(call.callee) if "both" in given.get(_SCAN, ()) else [call.callee]
        made = {thing for holder in holders for thing in references.sources(holder)}
        cells = {thing for thing in made if _is_cell(thing)}
        with translating(info(call).origin):
            if wrapped and (cells != made or not made):
                raise UnsupportedError(
                    "`RNN` has a translation only around Flax's own LSTM, GRU and simple cells",
                    help="loop over the steps, and call the cell",
                )
            if cells:
                (scanned if wrapped else stepped).update(cells)
                _Call(call, cells, references).rewrite(given)
    for layer in [node for node in references.nodes if _is_cell(node)]:
        assert isinstance(layer, NewLayer)
        attributes = attributes_of(layer)
        in_chain = attributes.pop(_SCAN, False) and layer not in scanned
        if layer in scanned and layer in stepped:
            raise UnsupportedError(
                "this cell is called both by itself and through an `RNN`",
                origin=info(layer).origin,
                help="loop over the steps in both places",
            )
        if layer in scanned or in_chain:
            whole = to_node(ops.recurrent.layer(**attributes))
            layer.definition, layer.attributes = ops.recurrent, whole.attributes  # type: ignore[attr-defined]
        if in_chain:
            steps = placed(to_node(ops.recurrent_steps.layer()), layer)
            references.replace(layer, placed(to_node(series(layer, steps)), layer))


def _is_cell(node: ast.AST) -> bool:
    return isinstance(node, NewLayer) and node.definition is ops.recurrent_cell


class _Call:
    """Rewrites one call, with statements before its own for the results that are read twice."""

    def __init__(self, call: Apply, cells: set[ast.AST], references: References) -> None:
        self.call, self.references = call, references
        self.cells = [layer for layer in cells if isinstance(layer, NewLayer)]
        kinds = {from_node(layer.get("cell")) == "lstm" for layer in self.cells}
        require("cells with states of one kind", len(kinds), 1)
        self.is_lstm = kinds.pop()
        function = references.function(call) or references.tree
        self.taken = bound_names(function) | read_names(function)

    def rewrite(self, given: dict[str, Any]) -> None:
        layer, x = Code(self.call.callee), Code(self.call.args[0])
        result = to_node(
            self.scan(layer, x, given) if _SCAN in given else self.step(layer, x, given)
        )
        self.references.replace(self.call, self.tensors(result))

    def tensors(self, made: ast.expr) -> ast.expr:
        for node in ast.walk(made):
            if not info(node).origin and isinstance(node, ast.expr):
                placed(node, self.call)
                info(node).is_tensor |= isinstance(node, Op) and not is_op(node, ops.shape_of)
        return made

    def named(self, value: Any, *wanted: str) -> Any:
        """Variables for a value or for its parts, which is then worked out only once."""
        if len(wanted) == 1 and isinstance(to_node(value), ast.Name):
            return _Variable(to_node(value))
        place = self.references.statement(self.call)
        inside = [*self.references.ancestors(self.call)]
        if any(
            isinstance(n, ast.Lambda | ast.IfExp | Comprehension)
            for n in inside[: inside.index(place)]
        ):
            raise UnsupportedError(
                "this recurrent call stands inside an expression that cannot be taken apart",
                help="give it a statement of its own",
            )
        names = []
        for name in wanted:
            self.taken.add(name := fresh_name(name, self.taken))
            names.append(name)
        statement = placed(assign(names if len(names) > 1 else names[0], value), place)
        info(statement).observed = info(place).observed
        self.tensors(statement.value)
        self.references.insert_before(place, statement)
        found = [_Variable(to_node(variable(name))) for name in names]
        return found if len(found) > 1 else found[0]

    def state(self, carry: Any, change: Any) -> Any:
        """Flax's LSTM carries `(c, h)`."""
        if not self.is_lstm:
            return change(carry)
        if not isinstance(carry, tuple | list):
            carry = [part() for part in self.named(carry, "memory", "hidden")]
        return change(carry[1]), change(carry[0])

    def step(self, layer: Code, x: Code, given: dict[str, Any]) -> Any:
        result = applied(layer, x, state=self.state(given["state"], lambda part: part))
        if not self.is_lstm:
            hidden = self.named(result, "hidden")
            return hidden(), hidden()
        hidden, memory = self.named(result, "hidden", "memory")
        return (memory(), hidden()), hidden()

    def scan(self, layer: Code, x: Code, given: dict[str, Any]) -> Any:
        settings, start, lengths = given[_SCAN], given.get("state"), given.get("lengths")
        carries = "return_carry" in settings and self.reads(0)
        if "time_major" in settings:
            x = ops.swap_axes(x, first=0, second=1)
        if "both" not in settings:
            order = ("reverse" in settings, "reverse" in settings and "keep_order" in settings)
            carry, steps = self.run(layer, x, start, lengths, carries, *order)
        else:
            source = self.named(x, "sequence")
            pair = getattr(to_node(layer), "elts", None) or [
                layer[0],
                Code(clone(to_node(layer)))[1],
            ]
            starts = [None, None] if start is None else start
            if not isinstance(starts, tuple | list):
                starts = [part() for part in self.named(start, "ahead", "behind")]
            runs = [
                self.run(Code(to_node(one)), source(), first, _copy(lengths), carries, back, back)
                for one, first, back in zip(pair, starts, (False, True))
            ]
            carry = tuple(one for one, _ in runs) if carries else None
            steps = ops.concatenate([one for _, one in runs], axis=-1)
        if "time_major" in settings:
            steps = ops.swap_axes(steps, first=0, second=1)
        if "return_carry" not in settings:
            return steps
        return carry, steps if self.reads(1) else None

    def reads(self, position: int) -> bool:
        """Whether the code may use that part of `(carry, outputs)`."""
        match self.references.parents[self.call]:
            case ast.Assign([ast.Tuple([_, _] as targets)]):
                names = [*ast.walk(targets[position])]
                return any(self.references.uses(n) or isinstance(n, ast.Attribute) for n in names)
        return True

    def run(
        self, layer: Code, x: Code, start: Any, lengths: Any, carries: bool, reverse: bool,
        restore: bool,
    ) -> tuple[Any, Code]:  # fmt: skip
        state = None if start is None else self.state(start, lambda h: ops.expand_dims(h, axis=0))
        x = self.flipped(x, lengths) if reverse else x
        carry: Any = None
        if carries and lengths is not None and self.is_lstm:
            # Only a packed run ends with the memory, and Flax's outputs go on over the padding.
            for one in self.cells:
                with_attribute(one, "packed", None if "packed" in attributes_of(one) else True)
            source, held = self.named(x, "sequence"), self.named(layer, "lstm")
            layer, x = held(tensor=False), source()
            counts = ops.add(self.last_steps(lengths, source()), 1)
            packed = ops.pack_steps(source(), counts, batch_first=True)
            ends = applied(held(tensor=False), packed, state=unless(_copy(state), None))
            hidden, memory = self.named(Code(ends)[1], "hidden", "memory")
            carry, carries = (ops.index(memory(), 0), ops.index(hidden(), 0)), False
        result = applied(layer, x, state=unless(state, None))
        steps = Code(result)[0]
        info(to_node(steps)).is_tensor = True
        if carries and self.is_lstm:
            outputs, ends = self.named(result, "steps", "state")
            hidden, memory = self.named(ends(tensor=False), "hidden", "memory")
            carry, steps = (ops.index(memory(), 0), ops.index(hidden(), 0)), outputs()
        elif carries:
            outputs = self.named(steps, "steps")
            carry, steps = ops.index(outputs(), (slice(None), -1)), outputs()
            if lengths is not None:
                carry = self.gathered(outputs, self.last_steps(lengths, outputs()), 1)
        return carry, self.flipped(steps, lengths) if restore else steps

    def last_steps(self, lengths: Any, x: Code) -> Code:
        return ops.remainder(ops.subtract(_copy(lengths), 1), ops.shape_of(x)[1])

    def flipped(self, x: Code, lengths: Any) -> Code:
        """Each row backwards, with its padding still behind it."""
        if lengths is None:
            return ops.flip(x, axis=1)
        source = self.named(x, "sequence")
        positions = ops.arange(start=0, stop=ops.shape_of(source())[1], step=1, dtype="int32")
        last = ops.index(ops.subtract(_copy(lengths), 1), (slice(None), None))
        order = ops.remainder(ops.subtract(last, positions), ops.shape_of(source())[1])
        return self.gathered(source, self.named(order, "order")(), 2)

    def gathered(self, source: _Variable, steps: Code, rank: int) -> Code:
        """From each row, the one step or the several that `steps` names."""
        rows = ops.arange(start=0, stop=ops.shape_of(source())[0], step=1, dtype="int32")
        rows = rows if rank == 1 else ops.index(rows, (slice(None), None))
        return ops.index(source(), (rows, steps))


class _Variable:
    def __init__(self, name: ast.expr) -> None:
        self.name = name

    def __call__(self, tensor: bool = True) -> Code:
        """A new read of it."""
        read = clone(self.name)
        info(read).is_tensor = tensor
        return Code(read)


def _copy(value: Any) -> Any:
    return from_node(clone(to_node(value)))
