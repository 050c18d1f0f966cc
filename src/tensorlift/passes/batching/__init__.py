"""Turns code that is mapped over examples into code that works on all of them at once.

Each tensor gets one leading axis for each map that it depends on, outermost first. `flow` follows
which those are, through every call, and `rules` then rewrites each op for them.
"""

from tensorlift.passes.batching.entry import batch_examples

__all__ = ["batch_examples"]
