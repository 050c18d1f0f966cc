"""Migrates ONNX's own node tests, for every op that has a rule, and counts the outcomes.

Name targets to run only those: `onnx_node_tests.py torch`. The exit status is 1 if any is wrong.
"""

import collections
import sys
import warnings
from pathlib import Path

from onnx.backend.test.case import node

from tensorlift.frameworks.onnx.reading import models  # noqa: F401  It fills the table.
from tensorlift.frameworks.onnx.reading.table import RULES

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "from_onnx"))
import node_cases

if __name__ == "__main__":
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = node.collect_testcases(None)
    # An expanded test spells one op by others, which have tests of their own.
    cases = [
        case
        for case in every
        if "expanded" not in case.name and {n.op_type for n in case.model.graph.node} <= {*RULES}
    ]
    print(f"{len(cases)} tests of {len(RULES)} ops")
    wrong = 0
    for target in sys.argv[1:] or ("torch", "keras", "flax"):
        counts: collections.Counter[str] = collections.Counter()
        for case in cases:
            verdict, reason = node_cases.outcome(case, target)
            counts[verdict] += 1
            if verdict != node_cases.PASSED:
                print(f"  {verdict}: {case.name}: {reason.splitlines()[0]}")
        print(f"{target}: {dict(counts)}", flush=True)
        wrong += counts[node_cases.WRONG]
    sys.exit(bool(wrong))
