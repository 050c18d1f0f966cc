"""Writes the page that lists each JAX primitive's support, from runs of `primitive_cases.py`."""

import contextlib
import gc
import io
import os
import runpy
import sys
import textwrap
import warnings
from collections import defaultdict
from pathlib import Path

os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=2")

import jax
import jax.experimental.sparse
from jax.extend import core

import tensorlift
from tensorlift.frameworks.jax.reading.parallel import refuse_map_over_processes
from tensorlift.frameworks.jax.reading.table import GRAPH_RULES, RULES

TARGETS = ("jax", "numpy", "torch", "tensorflow")
HEAD = "| Primitive | JAX | NumPy | PyTorch | TensorFlow |\n| --- | --- | --- | --- | --- |\n"
INTRODUCTION = """\
# JAX primitives

What `tensorlift.decompile` does with each primitive of JAX {version}. `make primitives` writes this
page: it decompiles the programs of `tests/primitives/primitive_cases.py` and verifies each output.

| Entry | Meaning |
| --- | --- |
| yes | A program that uses the primitive was translated, and the output agreed with it |
| no | Every program that uses it was refused, or failed verification |

Some parameters of a supported primitive are refused, with the line and a way on. [NumPy as a
target](numpy.md) and [PyTorch and TensorFlow as targets](to-torch-and-tensorflow.md) list those
that only these refuse.
"""
OWN_RULE = """\
A program that needs one of these, or any other, is refused with the primitive's name and your
line. To go on, say what the primitive computes with ordinary JAX functions; that serves every
target:

```python
tensorlift.register_primitive("my_norm", lambda x, *, axis: jnp.sqrt(jnp.sum(x * x, axis)))
```
"""


def primitives_in(jaxpr):
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for inner in core.jaxprs_in_params(equation.params):
            yield from primitives_in(inner)


def agrees(function, args, target):
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            return tensorlift.decompile(function, *args, to=target).report.ok
    except tensorlift.Error as error:
        print(error, file=sys.stderr)
        return False


def listed(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)), 100) + "\n"


def page():
    cases = runpy.run_path(str(Path(__file__).with_name("primitive_cases.py")))["CASES"]
    supported = defaultdict(set)
    for function, args in cases.values():
        passed = {target for target in TARGETS if agrees(function, args, target)}
        for name in primitives_in(jax.make_jaxpr(function)(*args).jaxpr):
            supported[name] |= passed
    rows = [
        f"| `{name}` | {' | '.join('yes' if target in passed else 'no' for target in TARGETS)} |\n"
        for name, passed in sorted(supported.items())
    ]
    refusing = {name for name, rule in RULES.items() if rule is refuse_map_over_processes}
    read = {*RULES, *GRAPH_RULES} - refusing
    # JAX keeps no list of its primitives.
    existing = {one.name for one in gc.get_objects() if isinstance(one, core.Primitive)}
    return "\n".join(
        [
            INTRODUCTION.format(version=jax.__version__),
            "## Checked\n",
            "".join([HEAD, *rows]),
            "## MPI\n",
            "These primitives of mpi4jax go to JAX, NumPy and PyTorch. Tests run two processes.\n",
            listed(name for name in read if name.endswith("_mpi")),
            "## With a rule, but not in those programs\n",
            listed(read & existing - set(supported)),
            "## Without a rule\n",
            listed(existing - read),
            OWN_RULE,
        ]
    )


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(page())
