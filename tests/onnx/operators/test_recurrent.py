"""RNN, GRU and LSTM."""

import numpy as np
import pytest
from harness import Failed, Refused, assert_same, check_node, check_node_gradients, node_model, run_kiln

SEEDS = range(8)
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ACTIVATIONS_PER_DIRECTION = {"RNN": 1, "GRU": 2, "LSTM": 3}
# With the number of parameters that each takes.
ACTIVATIONS = {"Relu": 0, "Tanh": 0, "Sigmoid": 0, "Softsign": 0, "Softplus": 0, "LeakyRelu": 1, "ThresholdedRelu": 1}
ACTIVATIONS |= {"Elu": 1, "Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2}


def all_inputs(rng, operator, directions=1, steps=4, batch=3, size=5, dtype=np.float32):
    rows, state = GATES[operator] * size, (directions, batch, size)
    shapes = [(steps, batch, 2), (directions, rows, 2), (directions, rows, size), (directions, 2 * rows), state]
    shapes += [state, (directions, 3 * size)] if operator == "LSTM" else []
    inputs = [rng.uniform(-0.5, 0.5, shape).astype(dtype) for shape in shapes]
    return inputs[:4] + [rng.integers(steps + 1, size=batch, dtype=np.int32)] + inputs[4:]


def output_count(operator):
    return 3 if operator == "LSTM" else 2


def run(operator, inputs, **attributes):
    return run_kiln(*node_model(operator, inputs, outputs=output_count(operator), **attributes))


@pytest.mark.parametrize("operator", GATES)
@pytest.mark.parametrize("seed", SEEDS)
def test_random_settings(operator, seed):
    rng = np.random.default_rng(seed)
    direction = str(rng.choice(["forward", "reverse", "bidirectional"]))
    directions = 2 if direction == "bidirectional" else 1
    inputs = all_inputs(rng, operator, directions)
    inputs[3:] = [x if rng.random() < 0.6 else None for x in inputs[3:]]
    attributes = {"direction": direction, "hidden_size": 5, "opset": int(rng.choice([7, 14, 22]))}
    if rng.random() < 0.5:
        names = [str(name) for name in rng.choice(list(ACTIVATIONS), directions * ACTIVATIONS_PER_DIRECTION[operator])]
        attributes["activations"] = names
        for least, parameter in enumerate(["activation_alpha", "activation_beta"], 1):
            if count := sum(ACTIVATIONS[name] >= least for name in names):
                attributes[parameter] = rng.uniform(0.1, 0.6, count).tolist()
    if operator != "RNN":
        attributes["input_forget" if operator == "LSTM" else "linear_before_reset"] = int(rng.integers(2))
    if rng.random() < 0.3:
        attributes["clip"] = 0.4
    check_node(operator, inputs, outputs=output_count(operator), stored=(1, 2, 3), **attributes)


def test_an_lstm_clips_its_gates_and_not_its_cell(rng):
    inputs = all_inputs(rng, "LSTM")
    inputs[6] *= 8
    check_node("LSTM", inputs, outputs=3, hidden_size=5, clip=0.25)


@pytest.mark.parametrize("operator", GATES)
@pytest.mark.parametrize("lengths", [[0, 2, 4], [0, 0, 0]])
def test_a_length_of_zero_ends_with_zeros(rng, operator, lengths):
    inputs = all_inputs(rng, operator, 2)
    inputs[4] = np.int32(lengths)
    check_node(operator, inputs, outputs=output_count(operator), hidden_size=5, direction="bidirectional")


def quantized_lstm_inputs(rng, directions, dtype, per_channel):
    """The codes have 7 bits, since ONNX Runtime's sums of larger ones saturate on some processors."""
    inputs = all_inputs(rng, "LSTM", directions)
    zero_point = 64 if dtype == np.uint8 else 0
    for i in (1, 2):
        inputs[i] = (inputs[i].swapaxes(1, 2) * 126 + zero_point).astype(dtype)
        shape = (directions, 20)[: 1 + per_channel]
        inputs += [rng.uniform(0.005, 0.01, shape).astype(np.float32), np.full(shape, zero_point, dtype)]
    return inputs


@pytest.mark.parametrize(("direction", "directions"), [("forward", 1), ("bidirectional", 2)])
@pytest.mark.parametrize(("dtype", "per_channel"), [(np.int8, False), (np.int8, True), (np.uint8, False)])
def test_dynamic_quantize_lstm(rng, direction, directions, dtype, per_channel):
    inputs = quantized_lstm_inputs(rng, directions, dtype, per_channel)
    settings = {"outputs": 3, "stored": (1, 2, 3, 8, 9, 10, 11), "hidden_size": 5, "direction": direction}
    check_node("com.microsoft.DynamicQuantizeLSTM", inputs[:4] + [None] + inputs[5:], **settings)
    # In ONNX Runtime the padding has a part in the ranges that are quantized.
    check_node("com.microsoft.DynamicQuantizeLSTM", inputs, atol=5e-3, **settings)


def test_dynamic_quantize_lstm_checks_its_scales(rng):
    inputs = quantized_lstm_inputs(rng, 1, np.int8, True)
    for scale in (np.float32(1), np.ones(2, np.float32), np.ones((1, 3), np.float32)):
        with pytest.raises(Failed, match="input 8|the scale"):
            run("com.microsoft.DynamicQuantizeLSTM", inputs[:8] + [scale] + inputs[9:])


@pytest.mark.parametrize("operator", GATES)
def test_layouts_padding_and_f16(rng, operator):
    inputs = all_inputs(rng, operator, 2, dtype=np.float16)
    inputs[4] = np.array([4, 1, 2], np.int32)
    inputs[0][2:, 1:] = np.nan
    wide = run(
        operator, [x.astype(np.float32) if x.dtype == np.float16 else x for x in inputs], direction="bidirectional"
    )
    assert all(np.isfinite(y).all() for y in wide)
    batch_first = [x.swapaxes(0, 1) if i in (0, 5, 6) else x for i, x in enumerate(inputs)]
    expected = [wide[0].transpose(2, 0, 1, 3)] + [state.swapaxes(0, 1) for state in wide[1:]]
    result = run(operator, batch_first, direction="bidirectional", layout=1)
    assert_same(result, [y.astype(np.float16) for y in expected], rtol=1e-3)


@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (3, 0)])
def test_empty_sequences_and_batches(rng, steps, batch):
    expected = [np.zeros(shape, np.float32) for shape in [(steps, 1, batch, 5), (1, batch, 5), (1, batch, 5)]]
    assert_same(run("LSTM", all_inputs(rng, "LSTM", steps=steps, batch=batch)), expected)


@pytest.mark.parametrize(
    ("operator", "attributes"), [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})]
)
def test_gradients(rng, operator, attributes):
    inputs = all_inputs(rng, operator, 2, steps=3, batch=2, size=2, dtype=np.float64)
    inputs[4] = np.array([3, 2], np.int32)
    check_node_gradients(operator, inputs, outputs=output_count(operator), direction="bidirectional", **attributes)


def test_errors(rng):
    inputs = all_inputs(rng, "LSTM")
    for index, name in {
        1: "W is",
        2: "R is",
        3: "B is",
        4: "lengths",
        5: "initial_h",
        6: "initial_c",
        7: "P is",
    }.items():
        with pytest.raises(Failed, match=name):
            run("LSTM", inputs[:index] + [np.concatenate([inputs[index]] * 2)] + inputs[index + 1 :])
    with pytest.raises(Failed, match="length 5"):
        run("LSTM", inputs[:4] + [np.array([1, 5, 1], np.int32)])
    with pytest.raises(Failed, match="hidden size"):
        run("LSTM", inputs, hidden_size=4)
    for message, attributes in {
        "Gelu": {"activations": ["Sigmoid", "Gelu", "Tanh"]},
        "needs 3": {"activations": ["Sigmoid"]},
        "direction": {"direction": "up"},
        "clip": {"clip": -1.0},
        "layout": {"layout": 2},
    }.items():
        with pytest.raises(Refused, match=message):
            run("LSTM", inputs, **attributes)
