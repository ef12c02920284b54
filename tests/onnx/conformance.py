"""Runs the node cases that the onnx package generates. A pattern chooses cases by name."""

import argparse
import pickle
import re
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from harness import Failed, Refused, assert_same, run_kiln
from onnx import numpy_helper


def plain(value):
    if isinstance(value, list):
        return [plain(item) for item in value]
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def load_cases(cache):
    """Generating the cases takes a while, so they are kept for each version of the package."""
    path = cache / f"node-cases-{onnx.__version__}.pickle"
    if not path.exists():
        from onnx.backend.test.case.node import collect_testcases

        np.random.seed(0)
        with warnings.catch_warnings(action="ignore"):
            cases = [
                (
                    case.name,
                    case.model.SerializeToString(),
                    [plain([list(x), list(y)]) for x, y in case.data_sets],
                    case.rtol,
                    case.atol,
                )
                for case in collect_testcases(None)
            ]
        cache.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".partial").write_bytes(pickle.dumps(cases))
        path.with_suffix(".partial").rename(path)
    return pickle.loads(path.read_bytes())


def outcome_of(model, data_sets, rtol, atol):
    try:
        for inputs, expected in data_sets:
            assert_same(run_kiln(model, inputs), expected, rtol, atol)
    except Refused as error:
        return "refused", str(error).removeprefix("it needs what Kiln does not support: ")
    except Failed as error:
        return "failed", str(error)
    except RuntimeError as error:
        return "crashed", str(error)
    except AssertionError as error:
        return "wrong", " ".join(str(error).split())[:300]
    return "passed", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("pattern", nargs="?", default="")
    arguments = parser.parse_args()
    counts = Counter()
    for name, model, *case in load_cases(arguments.cache):
        if re.search(arguments.pattern, name):
            outcome, cause = outcome_of(onnx.load_from_string(model), *case)
            counts[outcome] += 1
            if outcome != "passed":
                print(f"{outcome} {name}: {cause}")
    print(dict(counts))
    return 1 if counts["wrong"] or counts["crashed"] else 0


if __name__ == "__main__":
    sys.exit(main())
