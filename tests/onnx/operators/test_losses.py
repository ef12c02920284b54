"""NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss."""

import numpy as np
import pytest
from harness import Failed, Refused, assert_same, check_node, check_node_gradients, node_model, run_kiln, run_reference

pytestmark = pytest.mark.parametrize("operator", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize(("shape", "index_type"), [((6, 4), np.int32), ((2, 4, 3, 2), np.int64)])
def test_weights_and_ignored_targets(rng, operator, reduction, shape, index_type):
    scores = rng.normal(size=shape).astype(np.float32)
    for weight in (None, rng.uniform(0.5, 2, 4).astype(np.float32)):
        for ignored in ({}, {"ignore_index": 2}, {"ignore_index": -100}):
            targets = rng.integers(4, size=shape[:1] + shape[2:], dtype=index_type)
            targets.flat[1] = ignored.get("ignore_index", 0)
            check_node(operator, [scores, targets, weight], reference=run_reference, reduction=reduction, **ignored)


def test_an_ignored_target_hides_infinite_scores(operator):
    scores = np.array([[-np.inf, 0], [-np.inf, 0]], np.float32)
    result = run_kiln(*node_model(operator, [scores, np.array([7, 1])], ignore_index=7))
    assert_same(result, [np.float32(0)])


def test_f16_is_summed_in_f32(operator):
    scores = np.tile(np.array([-100, 0], np.float16), (1000, 1))
    assert_same(run_kiln(*node_model(operator, [scores, np.zeros(1000, np.int64)])), [np.float16(100)])


def test_gradients(rng, operator):
    inputs = [rng.normal(size=(3, 4, 2)), rng.integers(4, size=(3, 2)), rng.uniform(0.5, 2, 4)]
    check_node_gradients(operator, inputs, ignore_index=1)


def test_errors(operator):
    scores = np.zeros((2, 3), np.float32)
    for targets, message in (([0, 3], "3"), ([0, -100], "-100"), ([0], r"targets \[1\]"), ([0.0, 1.0], "integers")):
        with pytest.raises(Failed, match=message):
            run_kiln(*node_model(operator, [scores, np.array(targets)]))
    with pytest.raises(Refused, match="reduction"):
        run_kiln(*node_model(operator, [scores, np.array([0, 1])], reduction="max"))
