"""Times two things side by side."""

import gc
import statistics
import time


def seconds(function, count=1):
    start = time.perf_counter()
    for _ in range(count):
        function()
    return (time.perf_counter() - start) / count


def side_by_side(ours, theirs, rounds=15, least=0.02, warm=2):
    """The median ratio of their times, and the median of each. They take turns at going first."""
    for _ in range(warm):
        slowest = max(seconds(ours), seconds(theirs))
    count = max(1, int(least / slowest)) if warm else 1
    pairs = []
    for turn in range(rounds):
        if not warm:
            gc.collect()
        order = (ours, theirs) if turn % 2 else (theirs, ours)
        taken = [seconds(function, count) for function in order]
        pairs.append(taken if turn % 2 else taken[::-1])
    first, second = map(statistics.median, zip(*pairs))
    return statistics.median(a / b for a, b in pairs), first, second


def duration(value):
    unit, scale = next(
        x for x in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)) if value >= x[1]
    )
    return f"{value / (scale or 1e-9):.3g} {unit}"


def row(what, figures, goal, unit=duration):
    """Prints one line of a table, for a ratio that is to be at most `goal`."""
    ratio, ours, theirs = figures
    met = "yes" if round(ratio, 3) <= goal else "**no**"
    print(
        f"| {what} | {unit(ours)} | {unit(theirs)} | {ratio:.3g} | {goal:.3g} | {met} |", flush=True
    )
