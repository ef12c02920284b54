"""The operators of ai.onnx.ml."""

import numpy as np
import pytest
from harness import Failed, Refused, check_node, node_model, run_kiln

X = np.array([[1, -4, 2], [0, 0, 0], [-3, -1, -2], [5, 7, 0]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("x", [X, X[0]], ids=["batch", "sample"])
def test_numeric_features(x, dtype):
    x = x.astype(dtype)
    check_node("ai.onnx.ml.Scaler", [x], offset=[1.0, 2.0, 3.5], scale=[0.5, -1.0, 2.0])
    check_node("ai.onnx.ml.Scaler", [x], offset=[0.25], scale=[3.0])
    for norm in ("MAX", "L1", "L2"):
        check_node("ai.onnx.ml.Normalizer", [x], norm=norm)
    for indices in ([2, 0], [[1], [1]]):
        check_node("ai.onnx.ml.ArrayFeatureExtractor", [x, np.array(indices)])


@pytest.mark.parametrize("x", [X, X[0]], ids=["batch", "sample"])
def test_linear_regressor(x):
    x = x.astype(np.float32)
    check_node("ai.onnx.ml.LinearRegressor", [x], coefficients=[1.0, 2.0, 0.5])
    check_node("ai.onnx.ml.LinearRegressor", [x], coefficients=np.arange(6.0), intercepts=[1.0, -1.0], targets=2)


def test_replacing_values():
    x = X.astype(np.float32)
    check_node("ai.onnx.ml.Binarizer", [x], threshold=1.0)
    check_node("ai.onnx.ml.Imputer", [X], imputed_value_int64s=[9], replaced_value_int64=-1)
    check_node("ai.onnx.ml.Imputer", [x], imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=0.0)
    x[x < 0] = np.nan
    check_node("ai.onnx.ml.Imputer", [x], imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=np.nan)


def test_bad_attributes():
    x = X.astype(np.float32)
    with pytest.raises(Failed, match="offset has 2 values"):
        run_kiln(*node_model("ai.onnx.ml.Scaler", [x], offset=[1.0, 2.0], scale=[1.0]))
    with pytest.raises(Failed, match="LinearRegressor"):
        run_kiln(*node_model("ai.onnx.ml.LinearRegressor", [x], coefficients=[1.0, 2.0]))
    with pytest.raises(Refused, match="PROBIT"):
        run_kiln(*node_model("ai.onnx.ml.LinearRegressor", [x], coefficients=[1.0], post_transform="PROBIT"))
