"""The optimizers of ai.onnx.preview.training."""

import numpy as np
import pytest
from harness import Failed, check_node, node_model, run_kiln, run_reference

DOMAIN = "ai.onnx.preview.training."


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize(
    "operator, states, attributes",
    [
        ("Momentum", 1, {"alpha": 0.75, "beta": 0.5, "mode": "standard"}),
        ("Momentum", 1, {"alpha": 0.75, "beta": 0.5, "mode": "nesterov"}),
        ("Adagrad", 1, {"decay_factor": 0.5, "epsilon": 0.25}),
        ("Adam", 2, {"alpha": 0.75, "beta": 0.5, "epsilon": 0.25, "norm_coefficient_post": 0.125}),
    ],
)
def test_a_step_of_two_weights(rng, steps, operator, states, attributes):
    tensors = [rng.uniform(0.5, 2, size).astype(np.float32) for size in [2, 3] * (states + 2)]
    inputs = [np.float32(0.1), np.int64(steps), *tensors]
    settings = attributes | {"outputs": 2 * (states + 1), "norm_coefficient": 0.25}
    check_node(DOMAIN + operator, inputs, reference=run_reference, **settings)
    with pytest.raises(Failed, match="for each weight"):
        run_kiln(*node_model(DOMAIN + operator, inputs[:-1], **settings))
