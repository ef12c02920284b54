"""The operators of attention, both the standard ones and those of ONNX Runtime."""

import itertools

import numpy as np
import pytest
from harness import Failed, Refused, check_node, check_node_gradients, node_model, run_kiln, run_reference

random = np.random.default_rng(0)
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def normal(*shape, dtype=np.float32):
    return random.standard_normal(shape).astype(dtype)


def integers(*values):
    return np.array(values, np.int32)


@pytest.mark.parametrize("cache", ["none", "past", "lengths"])
@pytest.mark.parametrize(("queries", "keys"), [(3, 3), (2, 5), (4, 2)])
def test_attention(cache, queries, keys):
    total = keys + 2 * (cache == "past")
    masks = [None, normal(queries, total) > 0, normal(2, 1, queries, total - 1)]
    bands = [(0, -1, -1), (1, -1, -1), (1, 1, -1), (0, 1, 1), (0, 0, 2), (0, -1, 0)]
    for i, (mask, (causal, left, right)) in enumerate(itertools.product(masks, bands)):
        inputs = [normal(2, 4, queries, 8), normal(2, 2, keys, 8), normal(2, 2, keys, 6), mask]
        inputs += {"none": [], "past": [normal(2, 2, 2, 8), normal(2, 2, 2, 6)]}.get(
            cache, [None, None, np.array([keys - 1, 1])]
        )
        attributes = {"is_causal": causal, "left_window_size": left, "right_window_size": right}
        attributes |= {"qk_matmul_output_mode": 1 + i % 3, "softcap": 2.0} if i % 5 == 0 else {}
        outputs = 4 if i % 5 == 0 else 3
        check_node("Attention", inputs, outputs=outputs, opset=25, reference=run_reference, **CLOSE, **attributes)


def test_rotary_embedding():
    positions = random.integers(0, 9, (2, 3))
    for interleaved, size, shape in itertools.product((0, 1), (0, 4), [(2, 3, 16), (2, 2, 3, 8)]):
        x, tables = normal(*shape), list(normal(2, 9, (size or 8) // 2))
        attributes = {"interleaved": interleaved, "rotary_embedding_dim": size, "num_heads": 2}
        check_node("RotaryEmbedding", [x, *tables, positions], opset=23, **attributes)
        check_node("RotaryEmbedding", [x, *(table[positions] for table in tables)], opset=23, **attributes)
        for ids in (positions, np.array([4])):
            check_node("com.microsoft.RotaryEmbedding", [x, ids, *tables], **attributes)


def padding_masks(queries, keys):
    flags = (normal(2, queries, keys) > 0).astype(np.int32)
    flags[..., 0] = 1
    return [None, flags[:, 0], flags, integers(keys, 1)]


@pytest.mark.parametrize(("causal", "past"), list(itertools.product((0, 1), (0, 2))))
def test_contrib_attention(causal, past):
    masks = [*padding_masks(3, 3 + past), integers(3, 2, 0, 0), integers(3 + past, 3, 0, 1 - causal)]
    for mask, bias in itertools.product(masks, [None, normal(1, 2, 3, 3 + past)]):
        inputs = [normal(2, 3, 5), normal(5, 24), normal(24), mask, None, bias]
        if past:
            inputs[4:] = [normal(2, 2, 2, past, 4)]
        outputs = 2 if past else 1
        check_node("com.microsoft.Attention", inputs, outputs=outputs, num_heads=2, unidirectional=causal, **CLOSE)


def test_contrib_attention_with_wider_values():
    inputs = [normal(2, 3, 5), normal(5, 20), normal(20), np.zeros((2, 3), np.int32)]
    attributes = {"num_heads": 2, "qkv_hidden_sizes": [4, 4, 12], "scale": 0.3, "mask_filter_value": -5.0}
    check_node("com.microsoft.Attention", inputs, **attributes, **CLOSE)


@pytest.mark.parametrize(("causal", "past", "length"), list(itertools.product((0, 1), (0, 2), (1, 3))))
def test_multi_head_attention(causal, past, length):
    for mask, bias in itertools.product(padding_masks(length, length + past), [None, normal(24)]):
        inputs = [*normal(3, 2, length, 8), bias, mask, normal(2, 1, length, length + past)]
        inputs += list(normal(2, 2, 2, past, 4)) if past else []
        settings = {"outputs": 3 if past else 1, "num_heads": 2, "unidirectional": causal}
        check_node("com.microsoft.MultiHeadAttention", inputs, **settings, **CLOSE)


@pytest.mark.parametrize(("queries", "keys", "past"), [(1, 4, 0), (3, 5, 0), (3, 5, 2), (4, 2, 0)])
def test_causal_multi_head_attention_with_other_keys_than_queries(queries, keys, past):
    inputs = [normal(2, queries, 8), *normal(2, 2, keys, 8)]
    inputs += [None, None, None, *normal(2, 2, 2, past, 4)] if past else []
    settings = {"outputs": 3 if past else 1, "num_heads": 2, "unidirectional": 1}
    check_node("com.microsoft.MultiHeadAttention", inputs, **settings, **CLOSE)


def test_short_masks():
    operands = list(normal(3, 1, 2, 3, 4))
    unmasked = run_kiln(*node_model("Attention", operands, opset=23))
    check_node("Attention", [*operands, np.ones((3, 1), bool)], opset=23, reference=lambda *_: unmasked, **CLOSE)
    mask = np.arange(6).reshape(3, 2)
    expected = run_reference(*node_model("Attention", [*operands, np.float32(mask)], opset=24))
    check_node("Attention", [*operands, mask], opset=24, reference=lambda *_: expected, **CLOSE)


def test_cross_attention():
    for operands in ([normal(2, 5, 8), normal(2, 5, 12)], list(normal(2, 2, 2, 5, 4))):
        bias = normal(28 if operands[0].ndim == 3 else 24)
        check_node("com.microsoft.MultiHeadAttention", [normal(2, 3, 8), *operands, bias], num_heads=2, **CLOSE)


@pytest.mark.parametrize(
    ("length", "past", "totals"),
    [
        (4, 0, [4, 4]),
        (4, 0, [4, 3]),
        (4, 7, [4, 4]),
        (1, 4, [5, 5]),
        (1, 4, [3, 5]),
        (1, 9, [5, 2]),
        (3, 4, [7]),
        (3, 9, [5]),
    ],
)
def test_group_query_attention(length, past, totals):
    batch = len(totals)
    variants = [
        ({}, {}),
        ({"local_window_size": 2, "scale": 0.3, "softcap": 2.0}, {}),
        ({"do_rotary": 1}, {}),
        ({"do_rotary": 1, "rotary_interleaved": 1}, {0: normal(batch, length, 256), 1: None, 2: None}),
        ({"do_rotary": 1}, {9: random.integers(0, 8, (batch, length))}),
        ({"smooth_softmax": 1}, {10: normal(batch, 1, length, max(totals))}),
        ({}, {11: normal(4)}),
        ({"causal": 0}, {}),
    ]
    # The rows of a prompt's padding have no meaning, and ONNX Runtime gives them another window.
    if min(totals) < length:
        del variants[1]
    for attributes, changes in variants:
        cache = normal(2, batch, 2, past, 32)
        for item, total in enumerate(totals):
            cache[:, item, :, total - length :] = 0
        inputs = [normal(batch, length, 128), *normal(2, batch, length, 64), *cache]
        inputs += [integers(*totals) - 1, np.int32(max(totals)), *[None] * 5]
        if "do_rotary" in attributes:
            inputs[7:9] = normal(2, 12, 8)
        inputs = [changes.get(i, x) for i, x in enumerate(inputs)]
        settings = {"outputs": 3, "num_heads": 4, "kv_num_heads": 2}
        check_node("com.microsoft.GroupQueryAttention", inputs, **settings, **CLOSE, **attributes)


def test_group_query_attention_normalizes_each_head():
    def normalized(x, weight):
        heads = x.reshape(1, 3, -1, 8)
        return (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 0.5) * weight).reshape(x.shape)

    def run(*inputs):
        attributes = {"num_heads": 2, "kv_num_heads": 1, "qk_norm_epsilon": 0.5}
        return run_kiln(*node_model("com.microsoft.GroupQueryAttention", inputs, **attributes))[0]

    q, k, weights = normal(1, 3, 16), normal(1, 3, 8), normal(2, 8)
    rest = [normal(1, 3, 8), None, None, integers(2), np.int32(3)]
    expected = run(normalized(q, weights[0]), normalized(k, weights[1]), *rest)
    np.testing.assert_allclose(run(q, k, *rest, *[None] * 7, *weights), expected, **CLOSE)


def test_gradients():
    def doubles(*shape):
        return normal(*shape, dtype=float)

    inputs = [doubles(1, 2, 4), doubles(1, 2, 2), doubles(1, 2, 2), doubles(2, 3), *doubles(2, 1, 1, 1, 2)]
    check_node_gradients("Attention", inputs, outputs=4, opset=23, is_causal=1, q_num_heads=2, kv_num_heads=1)
    check_node_gradients(
        "RotaryEmbedding", [doubles(1, 2, 2, 6), *doubles(2, 1, 2, 2)], opset=23, rotary_embedding_dim=4
    )
    inputs = [doubles(1, 3, 4), *doubles(2, 1, 3, 2), doubles(1, 1, 2, 2), *doubles(2, 1, 3, 1)]
    check_node_gradients("LinearAttention", inputs, outputs=3, opset=29, q_num_heads=2, kv_num_heads=1)


def test_errors():
    x = normal(1, 2, 4)
    with pytest.raises(Failed, match="with 0 heads"):
        run_kiln(*node_model("Attention", [x, x, x], opset=23))
    grouped = "com.microsoft.GroupQueryAttention"
    with pytest.raises(Failed, match="total_sequence_length is 9"):
        run_kiln(*node_model(grouped, [x, x, x, None, None, integers(8), np.int32(9)], num_heads=1, kv_num_heads=1))
    with pytest.raises(Refused, match="a quantized cache"):
        run_kiln(*node_model(grouped, [x, x, x], k_quant_type="PER_TENSOR"))
    with pytest.raises(Refused, match="LinearAttention"):
        run_kiln(*node_model("LinearAttention", [x, x, x], opset=27, update_rule="other"))
