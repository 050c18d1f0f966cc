"""Writes out a graph that belongs to no Python framework, in the pivot's own ops and layers.

A format's reader emits its nodes through `building`, which folds sizes and fuses what exporters
decompose. `layering` gathers weights into layers, `framing` settles the blocks, and `writing` gives
the text: a *sketch*. That runs on `frameworks.sketch`, and is lifted like any source.
"""

from tensorlift.fallback.sketching import folding, fusing, simplifying  # noqa: F401
