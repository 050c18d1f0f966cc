"""The framework in which a graph without one of its own is written out; see `fallback.sketching`.

Its functions and layers are the pivot's own, and its tensors have a shape and a dtype but no
values. That is all that the lifter needs of a run.
"""
