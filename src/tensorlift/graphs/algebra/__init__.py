"""Formulas over a graph's values, shared by the readers of frameworks with coarse ops.

Every function here infers its result's type, and none knows a framework's defaults. Where one would
have to compare a free size it raises `TypeError`, which a reader turns into a refusal.
"""
