"""Spreads cases over targets, so that `make test` stays short and still reaches each target."""

import pytest


def in_turns(cases, targets_of):
    """Each case with each of its targets. All but one of them, in turn, are left to `make long`."""
    return [
        pytest.param(
            *case, target, marks=[pytest.mark.long] * (at != turn % len(targets_of(*case)))
        )
        for turn, case in enumerate(cases)
        for own in [targets_of(*case)]
        for at, target in enumerate(own)
    ]
