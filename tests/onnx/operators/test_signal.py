"""Fourier transforms, windows and mel filters."""

import itertools

import numpy as np
import pytest
from harness import Failed, assert_same, check_node, check_node_gradients, node_model, run_kiln, run_reference
from onnx import TensorProto


def run(operator, *inputs, **settings):
    return run_kiln(*node_model(operator, list(inputs), **settings))


@pytest.mark.parametrize("parts, inverse, onesided", [(1, 0, 0), (2, 0, 0), (1, 1, 0), (2, 1, 0), (1, 0, 1), (2, 1, 1)])
def test_dft(rng, parts, inverse, onesided):
    x = rng.standard_normal((2, 5, 6, parts))
    flags = {"inverse": inverse, "onesided": onesided, "reference": run_reference}
    for length, axis in ((None, 1), (np.int64(3), -2), (np.int32(8), 0)):
        check_node("DFT", [x, length, np.int64(axis)], 1e-12, 1e-13, **flags)
        check_node("DFT", [x.astype(np.float32), length], atol=1e-5, opset=17, axis=axis, **flags)
    check_node("DFT", [x.astype(np.float16)], 2e-3, 2e-3, **flags)
    check_node_gradients("DFT", [x[0, :1]], inverse=inverse, onesided=onesided)


@pytest.mark.parametrize("parts, onesided", [(1, 1), (1, 0), (2, 0), (2, 1)])
def test_stft(rng, parts, onesided):
    x = rng.standard_normal((2, 19, parts))
    window = rng.uniform(0, 1, 7)
    for step, rest in ((1, []), (4, [window]), (1, [None, np.int64(8)]), (30, [window, np.int64(7)])):
        check_node("STFT", [x, np.int64(step), *rest], 1e-12, 1e-13, run_reference, onesided=onesided)
    check_node_gradients("STFT", [x[:1, :10], np.int64(2), window], onesided=onesided)


def test_stft_of_a_signal_without_a_last_axis(rng):
    check_node("STFT", [rng.standard_normal((2, 40), np.float32), np.int64(4), None, np.int64(16)], atol=1e-5)


def test_stft_of_a_constant_has_a_phase_in_every_bin():
    window = np.hanning(21)[:-1].astype(np.float32)
    x = np.linspace(0.01, 1, 50, dtype=np.float32)[:, None].repeat(20, 1)
    [parts] = run("STFT", x, np.int64(5), window)
    exact = np.fft.rfft(x.astype(np.float64) * window)
    assert parts.dtype == np.float32
    np.testing.assert_allclose(np.hypot(parts[:, 0, :, 0], parts[:, 0, :, 1]), np.abs(exact), rtol=1e-4)


@pytest.mark.parametrize("operator", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_windows(operator):
    for (size, dtype), periodic in itertools.product(((9, TensorProto.DOUBLE), (400, TensorProto.FLOAT)), (0, 1)):
        check_node(operator, [np.int64(size)], periodic=periodic, output_datatype=dtype, stored=[0])
    assert_same(run(operator, np.int32(1), periodic=0), [np.float32([1])])
    assert_same(run(operator, np.int32(0)), [np.float32([])])


@pytest.mark.parametrize(
    "bands, length, rate, lower, upper",
    [(80, 400, 16000, 0, 8000), (64, 1024, 22050, 125, 7600), (40, 31, 8000, 20, 3800), (1, 8, 100, 0, 50)],
)
def test_mel_weights(bands, length, rate, lower, upper):
    check_node("MelWeightMatrix", [*np.array([bands, length, rate]), *np.float32([lower, upper])])


def test_bad_settings():
    x = np.zeros((1, 8, 1), np.float32)
    zero, one, huge = np.array([0, 1, 2**63 - 1])
    edges = np.float32([0, 100])
    calls = [
        ("DFT", x, zero),
        ("DFT", x, huge),
        ("DFT", x, None, -one),
        ("DFT", np.zeros((1, 8, 3), np.float32)),
        ("STFT", x, zero, None, one),
        ("STFT", x, one, None, zero),
        ("STFT", x, one, None, huge),
        ("STFT", x, one, np.ones(3, np.float32), one),
        ("HannWindow", -one),
        ("HannWindow", huge),
        ("MelWeightMatrix", one, one, zero, *edges),
        ("MelWeightMatrix", huge, huge, one, *edges),
        ("MelWeightMatrix", one, one, one, *edges[::-1]),
    ]
    for operator, *inputs in calls:
        with pytest.raises(Failed, match=operator):
            run(operator, *inputs)
