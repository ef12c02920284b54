"""Runs the node cases that the onnx package generates, and checks or rewrites the manual's page of operators."""

import argparse
import pickle
import re
import sys
import textwrap
import warnings
from collections import Counter
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from harness import Failed, Refused, assert_same, run_kiln, run_reference
from onnx import TensorProto, helper, numpy_helper

PAGE = Path(__file__).parents[2] / "docs" / "onnx-operators.md"
REQUIRED_SHARE = 0.95
LACKING = "it needs what Kiln does not support: "


def plain(value):
    if isinstance(value, list):
        return [plain(item) for item in value]
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def load_cases(cache):
    """Generating the cases takes a while, so they are kept for each version of the package."""
    path = cache / f"node-cases-{onnx.__version__}.pickle"
    if not path.exists():
        from onnx.backend.test.case.node import collect_testcases

        np.random.seed(0)
        cases = []
        with warnings.catch_warnings(action="ignore"):
            for case in collect_testcases(None):
                data_sets = [plain([list(inputs), list(outputs)]) for inputs, outputs in case.data_sets]
                cases.append((case.name, case.model.SerializeToString(), data_sets, case.rtol, case.atol))
        cache.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".partial").write_bytes(pickle.dumps(cases))
        path.with_suffix(".partial").rename(path)
    return pickle.loads(path.read_bytes())


def compare(model, inputs, expected, rtol, atol, unexpanded):
    """Raises AssertionError for a wrong value. Returns the reason if the case asks for more than the standard does."""
    actual = run_kiln(model, inputs)
    if any(getattr(x, "dtype", None) == ml_dtypes.bfloat16 for x in expected):
        rtol = max(rtol, 2**-6)  # as the package's own runner does
    try:
        assert_same(actual, expected, rtol, atol)
    except AssertionError:
        operators = {node.op_type for node in unexpanded.graph.node}
        if operators & {"Bernoulli", "Dropout"}:
            assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
            return "The case expects NumPy's random numbers. Dtypes and shapes match"
        if operators == {"LogSoftmax"} and model is not unexpanded:
            assert_same(actual, run_reference(model, inputs), rtol, atol)
            return "The expanded graph of LogSoftmax loses digits that the case expects. Kiln matches the reference"
        if not operators <= {"Attention", "DFT"}:
            raise
        exact = run_reference(unexpanded, [x.astype(np.float64) if x.dtype.kind == "f" else x for x in inputs])
        assert_same(actual, [x.astype(y.dtype) for x, y in zip(exact, expected, strict=True)], rtol, atol)
        return "The case expects NumPy's rounding errors. Kiln is within its tolerance of the f64 result"
    return None


def outcome_of(model, data_sets, rtol=0, atol=0, unexpanded=None):
    try:
        for inputs, expected in data_sets:
            if reason := compare(model, inputs, expected, rtol, atol, unexpanded or model):
                return "not comparable", reason
    except Refused as error:
        cause = str(error).removeprefix(LACKING)
        return "lacks a type" if "tensor(" in cause else "refused", cause
    except Failed as error:
        return "failed", str(error)
    except RuntimeError as error:
        return "crashed", str(error)
    except AssertionError as error:
        return "wrong", " ".join(str(error).split())[:300]
    return "passed", ""


def full_name(domain, name):
    return f"{domain}.{name}" if domain else name


def is_known(schema):
    """Whether Kiln has the latest version of an operator, whatever it then says of a node with no inputs."""
    graph = helper.make_graph([helper.make_node(schema.name, [], ["y"], domain=schema.domain)], "probe", [], [])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(schema.domain, schema.since_version)])
    return outcome_of(model, [([], [])])[1] != full_name(schema.domain, schema.name)


def page_of(results):
    counts = Counter(outcome for outcome, _ in results.values())
    possible = len(results) - counts["lacks a type"]
    known = {full_name(schema.domain, schema.name): is_known(schema) for schema in onnx.defs.get_all_schemas()}

    def paragraph(names):
        return textwrap.fill(", ".join(sorted(names, key=lambda name: ("." in name, name))) + ".", 120)

    causes = Counter(cause for outcome, cause in results.values() if outcome in ("refused", "failed", "not comparable"))
    types = {name for _, cause in results.values() for name in re.findall(r"tensor\((\w+)\)", cause)}
    rows = "\n".join(f"| {cause} | {count} |" for cause, count in sorted(causes.items()))
    return f"""\
# ONNX operators

`scripts/check-onnx --update` writes this page, from the node cases that version {onnx.__version__} of the `onnx`
package generates. Their tolerances are the package's own, and dtypes, shapes and integers must match exactly.
[ONNX models](onnx.md#operators) lists the operators that Kiln has from outside the standard.

Of {len(results):,} cases, {counts["lacks a type"]} have a type that Kiln cannot hold: {", ".join(sorted(types))}.
Of the other {possible:,}, **{counts["passed"]:,} pass ({counts["passed"] / possible:.1%})**. None gives a wrong value.
The rest throw an error, or cannot be compared:

| What is unsupported, or why the values differ | Cases |
|---|---|
{rows}

## Missing operators

{paragraph(name for name in known if not known[name])}

## Operators that run

{paragraph(name for name in known if known[name])}
"""


def same_on_every_machine(page):
    """Which cases need NumPy's rounding errors depends on the processor."""
    return [line for line in page.splitlines() if "rounding errors" not in line and " pass (" not in line]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="the folder for the generated cases")
    parser.add_argument("--update", action="store_true", help="rewrite the page")
    parser.add_argument("pattern", nargs="?", help="run only the cases whose names match, and leave the page alone")
    arguments = parser.parse_args()
    results = {}
    cases = {name: (onnx.load_from_string(model), *rest) for name, model, *rest in load_cases(arguments.cache)}
    for name, case in cases.items():
        if re.search(arguments.pattern or "", name):
            outcome, cause = results[name] = outcome_of(*case, cases.get(name.partition("_expanded")[0], case)[0])
            if outcome in ("wrong", "crashed") or (arguments.pattern and outcome != "passed"):
                print(f"{outcome} {name}: {cause}")
    counts = Counter(outcome for outcome, _ in results.values())
    print("Node cases:", ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    if counts["wrong"] or counts["crashed"]:
        return 1
    if arguments.pattern:
        return 0
    if counts["passed"] < REQUIRED_SHARE * (len(results) - counts["lacks a type"]):
        return f"fewer than {REQUIRED_SHARE:.0%} of the cases pass"
    if arguments.update:
        PAGE.write_text(page_of(results))
    elif same_on_every_machine(PAGE.read_text()) != same_on_every_machine(page_of(results)):
        return f"docs/{PAGE.name} is out of date; scripts/check-onnx --update rewrites it"
    return 0


if __name__ == "__main__":
    sys.exit(main())
