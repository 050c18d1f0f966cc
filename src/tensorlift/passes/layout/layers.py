"""Carries a layout through layers and chains."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from tensorlift.errors import UnsupportedError
from tensorlift.passes.layout.orders import (
    PLAIN,
    Layout,
    Value,
    agree,
    is_plain,
    plain,
    renumbered,
)
from tensorlift.passes.layout.plan import GROUPS, Conflict, Plan
from tensorlift.passes.references import Entry, segments
from tensorlift.pivot import ops
from tensorlift.pivot.code import from_node, is_static, same
from tensorlift.pivot.definitions import Axes, attributes_of
from tensorlift.pivot.evidence import known
from tensorlift.pivot.info import info
from tensorlift.pivot.nodes import Configured, NewLayer
from tensorlift.pivot.ops.inference import positive_axes
from tensorlift.pivot.ops.neural import per_axis
from tensorlift.pivot.scopes import Function
from tensorlift.pivot.signatures import positional

Convert = Callable[[Value, Value], None]
_GROWING = (ops.pad_spatial, ops.extend_spatial, ops.pixel_shuffle, ops.convolve)
_RESHAPES = (ops.flatten, ops.reshape, ops.reshape_rows)
_SPLITS = (ops.split_equally, ops.split_sizes, ops.split_every)


class Layers:
    """Each layer, chain and function has one layout in and one out, wherever it is used."""

    def __init__(self, plan: Plan, run: Callable[[Function], Value]) -> None:
        self.plan = plan
        self.references = plan.references
        self._run = run
        self._ports: dict[ast.AST, tuple[Value, Value]] = {}

    # One op or layer

    def demand(self, node: Configured, given: Value) -> Value:
        """The layout in which an op or a layer takes its operand."""
        if isinstance(given, tuple):
            return given if is_plain(given) else PLAIN
        definition, attributes = node.definition, attributes_of(node)
        if definition.axes is Axes.SPATIAL:
            rank = given.rank if attributes["rank"] is None else attributes["rank"] + 2
            if definition is ops.channel_dropout and rank == 4 and given.rank in (2, 3):
                rank = given.rank  # PyTorch's 2d layer takes the first two axes as they come.
            if given.rank not in (None, rank):
                raise UnsupportedError(
                    f"this layer gets {given.rank} axes, and has a translation for {rank}",
                    origin=info(node).origin,
                    help="give its input a batch axis, and the channels their usual place",
                )
            if rank is None:
                raise UnsupportedError(
                    "the number of axes that this layer gets is not known",
                    origin=info(node).origin,
                    help="give an example that runs it",
                )
            return (
                given
                if agree(given, self.plan.native(rank)) and given.rank
                else self.plan.native(rank)
            )
        free = (
            definition.axes is Axes.ELEMENTWISE
            or (definition.axes is Axes.NAMED and is_static(known(attributes["axis"])))
            or (definition.axes is Axes.EITHER and agree(given, self.plan.native(given.rank or 0)))
            or (definition in _RESHAPES and given.same_memory and _ignores_axes(node))
        )
        keeps = (
            free
            and node not in self.plan.pins
            and not (definition in _SPLITS and GROUPS in self.plan.pins)
        )
        return given if keeps else plain(given.rank)

    def result(self, node: Configured, given: Value) -> Value:
        """The layout that comes out, once the node is set up for the one that goes in."""
        definition, attributes = node.definition, attributes_of(node)
        if isinstance(given, tuple):
            return plain(_rank_after(node, None))
        if definition.axes is Axes.SPATIAL:
            assert given.rank is not None
            self.plan.configure(node, rank=given.rank - 2)
            space = range(2, given.rank) if self.plan.channels_last else range(1, given.rank - 1)
            sizes = per_axis(attributes.get("size"), len(space))
            ones = {axis for axis, size in zip(space, sizes) if same(size, 1)}
            pointwise = "size" not in attributes and same(attributes.get("kernel", 1), 1)
            stays = (
                pointwise
                and definition not in _GROWING
                and any(same(attributes.get("padding", 0), none) for none in (0, "valid", "same"))
            )
            return Layout(given.order, given.ones & {*space} if stays else frozenset(ones))
        if definition.axes is Axes.EITHER:
            self.plan.configure(node, moved=not is_plain(given))
        if definition.axes in (Axes.ELEMENTWISE, Axes.EITHER):
            return given
        if definition.axes is not Axes.NAMED or is_plain(given) or given.rank is None:
            return plain(_rank_after(node, given.rank))
        axis = known(attributes["axis"])
        self.plan.configure(node, axis=renumbered(axis, given))
        axes = {*positive_axes(axis, given.rank)}
        if definition is ops.squeeze or "keepdims" in attributes:
            if not is_static(attributes.get("keepdims")):
                raise Conflict(node)
            kept = attributes.get("keepdims")
            return replace(given, ones=given.ones | axes) if kept else given.without(axes)
        return Layout(given.order, many=definition in _SPLITS)

    # Whatever can be called

    def through(self, things: list[ast.AST], given: Value, convert: Convert) -> Value:
        """The layout after a call of any of `things`. `convert` transposes the input."""
        demanding = [thing for thing in things if not self.plan.is_elementwise(thing)]
        if not demanding:
            return given
        turns = frozenset(things)
        want = (
            plain(getattr(given, "rank", None))
            if turns in self.plan.pins
            else self.port(demanding[0], given)
        )
        convert(given, want)
        results = {thing: self._enter_as(thing, want) for thing in demanding}
        passing = [want] if len(demanding) < len(things) else []
        every = [*passing, *results.values()]
        if all(agree(result, every[0]) for result in every):
            return every[0] if len(every) == 1 else _forgetting(every)
        common = want if len({getattr(result, "rank", 0) for result in every}) == 1 else PLAIN
        if passing and not agree(want, common):
            raise Conflict(turns)
        for thing, result in results.items():
            self._surround(thing, result, common, before=False)
        return _forgetting([common])

    def port(self, thing: ast.AST, given: Value) -> Value:
        """The layout in which `thing` takes its input, if it is offered `given`."""
        body = self.references.forward_of(thing) or thing
        if body in self._ports:
            return self._ports[body][0]
        if isinstance(body, NewLayer):
            return self.demand(body, given)
        if isinstance(body, Function):
            inputs = positional(body)
            return self.plan.wanted(inputs[0], given) if inputs else PLAIN
        first = self.plan.first_demanding(body)
        return given if first is None else self.port(first, given)

    def set_ports(self, chain: ast.AST, given: Value, result: Value) -> None:
        """For a chain that has been given transposes at its ends."""
        self._ports[chain] = given, result

    def _enter_as(self, thing: ast.AST, given: Value) -> Value:
        want = self.port(thing, given)
        self._surround(thing, given, want, before=True)
        return self.enter(thing, given if agree(given, want) else want)

    def _surround(self, thing: ast.AST, have: Value, want: Value, *, before: bool) -> None:
        if agree(have, want):
            return
        statement = self.references.statement(thing)
        grows = self.references.entries(thing) and len(self.references.entries(thing) or ()) != len(
            getattr(thing, "items", ())
        )
        if not isinstance(thing, ast.expr) or isinstance(thing, ast.Lambda) or grows:
            raise UnsupportedError(
                "this is called in turn with layers that keep their channels elsewhere",
                origin=info(statement).origin,
                help="call it in a statement of its own",
            )
        self.plan.surround(Entry(thing), have, want, before=before)

    def enter(self, thing: ast.AST, given: Value) -> Value:
        """The layout after `thing`, which takes `given` as it is."""
        bodies = self.references.forwards_of(thing)
        results = {body: self._enter_body(body, given) for body in bodies}
        first, *others = results.values()
        if all(agree(first, other) for other in others):
            return _forgetting([first, *others]) if others else first
        # Classes that stand in for each other have to end alike, if need be in the source's order.
        moved = (body for body, result in results.items() if not is_plain(result))
        raise Conflict(getattr(next(moved), "args", GROUPS))

    def _enter_body(self, body: ast.AST, given: Value) -> Value:
        if isinstance(body, Function):
            for parameter in positional(body)[:1]:
                self.plan.bind(parameter, given, None)
            return self._run(body)
        if body in self._ports:
            first, result = self._ports[body]
            if not getattr(first, "ones", frozenset()) <= getattr(given, "ones", frozenset()):
                raise Conflict(body)
            return result
        if isinstance(body, NewLayer):
            if body.definition.axes is Axes.SPATIAL:
                return self.result(body, given)
            result = self.result(body, given)
        else:
            if body in self.plan.pins and isinstance(given, Layout):
                given = Layout(given.order)
            entries = self.references.entries(body)
            if entries is None:
                raise UnsupportedError(
                    "it cannot be told which layers this holds",
                    origin=info(body).origin,
                    help="build the list with a display, a comprehension or `append`",
                )
            result = self.chain(entries, given)
        self._ports[body] = given, result
        return result

    def chain(self, entries: list[Entry], layout: Value, end: Value | None = None) -> Value:
        """The layout after the entries have run in turn, which is made `end` if that is given."""
        previous: Entry | None = None
        for control, arms in segments(entries):
            if control is None:
                (entry,) = arms[""]

                def convert(have: Value, want: Value, entry: Entry = entry) -> None:
                    self.plan.surround(entry, have, want, before=True)

                layout, previous = self.through(self.plan.parts_of(entry), layout, convert), entry
                continue
            inside = [entry for arm in arms.values() for entry in arm]
            parts = (part for entry in inside for part in self.plan.parts_of(entry))
            first = next(filter(None, map(self.plan.first_demanding, parts)), None)
            if first is not None and control not in self.plan.pins and previous is not None:
                # One transpose ahead of a loop, in place of two in each round.
                want = self.port(first, _forgetting([layout]))
                self.plan.surround(previous, layout, want, before=False)
                layout = want
            layout, previous = self._either(control, arms, _forgetting([layout])), None
        if end is not None and not agree(layout, end):
            if previous is None:
                raise Conflict(entries[-1].controls[0][0])
            self.plan.surround(previous, layout, end, before=False)
            return end
        return layout

    def _either(self, control: ast.AST, arms: dict[str, list[Entry]], layout: Value) -> Value:
        """The layout after entries that run once, many times or never."""
        if control in self.plan.pins and not is_plain(layout) and len(arms) == 1:
            raise UnsupportedError(
                "the layers that are added here may or may not change the number of axes",
                origin=info(control).origin,
                help="add them in both arms of an `if`, or outside the loop",
            )
        if control in self.plan.pins:
            ends = [self.chain(arm, layout, PLAIN) for arm in arms.values()]
            return _forgetting(ends)
        ends = [self.chain(arm, layout) for arm in arms.values()]
        if len(arms) == 2 and agree(*ends):
            return _forgetting(ends)
        if all(agree(end, layout) for end in ends):
            return _forgetting([layout, *ends])
        for arm, end in zip(arms.values(), ends):
            # A round of a loop has to give what the next one takes, so it keeps the rank.
            ranks = {getattr(side, "rank", 0) for side in (end, layout)}
            if (
                len(ranks if isinstance(control, ast.If) else ranks - {None}) > 1
                or arm[-1].controls
            ):
                raise Conflict(control)
            self.plan.surround(arm[-1], end, layout, before=False)
        return layout


def _forgetting(values: list[Value]) -> Value:
    """What holds for all of several layouts that agree."""
    first = values[0]
    if isinstance(first, tuple):
        return first
    same_rank = len({getattr(value, "rank", None) for value in values}) == 1
    ones = frozenset.intersection(*(getattr(value, "ones", frozenset()) for value in values))
    return Layout(first.order, ones if len(values) > 1 else frozenset()) if same_rank else PLAIN


def _ignores_axes(node: Configured) -> bool:
    if node.definition is not ops.flatten:
        return True
    return same(from_node(node.get("start")), 1) and same(from_node(node.get("end")), -1)


def _rank_after(node: Configured, rank: int | None) -> int | None:
    """The rank of the result, which a layer inside a chain has no recorded fact for."""
    attributes = attributes_of(node)
    if node.definition is ops.recurrent_steps:
        return 3
    if node.definition is ops.recurrent_summary or (
        node.definition is ops.flatten and _ignores_axes(node)
    ):
        return 2
    if node.definition is ops.reshape_rows and isinstance(attributes["shape"], tuple | list):
        return len(attributes["shape"]) + 1
    if rank is None or node.definition.infer is None:
        return None
    examples = {name: value if is_static(value) else 1 for name, value in attributes.items()}
    try:
        shape = node.definition.infer((1,) * rank, **examples)
    except (ValueError, TypeError, LookupError, ZeroDivisionError):
        return None
    return len(shape) if isinstance(shape, tuple) else None
