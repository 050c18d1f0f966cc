"""The ops of einops, as reshapes and transposes."""

from __future__ import annotations

from itertools import chain
from typing import Any

from tensorlift.frameworks.onnx.building import build, writes
from tensorlift.pivot import ops
from tensorlift.pivot.ops.patterns import pattern_axes
from tensorlift.pivot.sizes import element_count


@writes(ops.by_pattern)
def _by_pattern(
    x: Any, *, function: str, pattern: str, reduction: Any, names: Any, sizes: Any
) -> Any:
    x = build.stack(x, axis=0) if isinstance(x, list | tuple) else x
    before, after, known = pattern_axes(x.shape, pattern, dict(zip(names, sizes)))
    # An axis that is given by a number is a new one each time.
    given = [(name, name.isdigit() and -at) for at, name in enumerate(chain(*before), 1)]
    wanted = [(name, name.isdigit() and at) for at, name in enumerate(chain(*after), 1)]
    x = build.reshape(x, shape=[known[name] for name, _ in given])
    gone = tuple(at for at, axis in enumerate(given) if axis not in wanted)
    if gone and function != "reduce":
        x = build.squeeze(x, axis=gone)
    elif gone:
        x = (
            reduction(x, gone)
            if callable(reduction)
            else getattr(build, f"reduce_{reduction}")(x, axis=gone)
        )
    kept = [axis for axis in given if axis in wanted]
    x = build.transpose(x, perm=[kept.index(axis) for axis in wanted if axis in kept])
    if any(axis not in kept and known[axis[0]] != 1 for axis in wanted):
        x = build.expand_dims(x, axis=[at for at, axis in enumerate(wanted) if axis not in kept])
        x = build.broadcast_to(x, shape=[known[name] for name, _ in wanted])
    return build.reshape(
        x, shape=[element_count(tuple(known[n] for n in group)) for group in after]
    )
