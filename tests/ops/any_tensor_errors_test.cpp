// What does not compile for a typed tensor throws for an AnyTensor, and the message names the operation.
#include <gtest/gtest.h>

#include <vector>

#include "kiln/kiln.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

class AnyTensorErrors : public ::testing::Test {
 protected:
  const AnyTensor single = scalar(1.0);
  const AnyTensor row = ones({4});
  const AnyTensor matrix = ones({4, 4});
  const AnyTensor images = ones({4, 4, 4, 4});
  const AnyTensor ints = arange(4);
  const AnyTensor int_matrix = ones<Int>({4, 4});
  const AnyTensor bools = ones<Bool>({4});
};

TEST_F(AnyTensorErrors, AMessageNamesTheOperationTheTensorAndTheRule) {
  EXPECT_ERROR(TypeError, "gelu: [4] of i64: the tensor is Int, but must be Float", gelu(ints));
  EXPECT_ERROR(TypeError, "dot: [4] of bool: the tensor is Bool, but must be Float or Complex or Int",
               dot(bools, bools));
  EXPECT_ERROR(TypeError, "take: [4] of f32: indices must be an Int tensor", take(row, 0, row));
  EXPECT_ERROR(ShapeError, "tril: [4]: tril needs a tensor with at least two axes", tril(row));
  EXPECT_ERROR(ValueError, "has no value", gelu(AnyTensor()));
  EXPECT_ERROR(ValueError, "has no value", AnyTensor() + 1);
  EXPECT_ERROR(ValueError, "has no value", sum(AnyTensor(), 0));
}

TEST_F(AnyTensorErrors, OperationsOnFloats) {
  EXPECT_ERROR(TypeError, "reciprocal: ", reciprocal(ints));
  EXPECT_ERROR(TypeError, "sqrt: ", sqrt(ints));
  EXPECT_ERROR(TypeError, "rsqrt: ", rsqrt(ints));
  EXPECT_ERROR(TypeError, "exp: ", exp(ints));
  EXPECT_ERROR(TypeError, "expm1: ", expm1(ints));
  EXPECT_ERROR(TypeError, "log: ", log(ints));
  EXPECT_ERROR(TypeError, "log1p: ", log1p(ints));
  EXPECT_ERROR(TypeError, "log2: ", log2(ints));
  EXPECT_ERROR(TypeError, "log10: ", log10(ints));
  EXPECT_ERROR(TypeError, "erf: ", erf(ints));
  EXPECT_ERROR(TypeError, "erfc: ", erfc(ints));
  EXPECT_ERROR(TypeError, "sin: ", sin(ints));
  EXPECT_ERROR(TypeError, "cos: ", cos(ints));
  EXPECT_ERROR(TypeError, "tan: ", tan(ints));
  EXPECT_ERROR(TypeError, "asin: ", asin(ints));
  EXPECT_ERROR(TypeError, "acos: ", acos(ints));
  EXPECT_ERROR(TypeError, "atan: ", atan(ints));
  EXPECT_ERROR(TypeError, "sinh: ", sinh(ints));
  EXPECT_ERROR(TypeError, "cosh: ", cosh(ints));
  EXPECT_ERROR(TypeError, "tanh: ", tanh(ints));
  EXPECT_ERROR(TypeError, "asinh: ", asinh(ints));
  EXPECT_ERROR(TypeError, "acosh: ", acosh(ints));
  EXPECT_ERROR(TypeError, "atanh: ", atanh(ints));
  EXPECT_ERROR(TypeError, "leaky_relu: ", leaky_relu(ints));
  EXPECT_ERROR(TypeError, "elu: ", elu(ints));
  EXPECT_ERROR(TypeError, "selu: ", selu(ints));
  EXPECT_ERROR(TypeError, "celu: ", celu(ints));
  EXPECT_ERROR(TypeError, "gelu: ", gelu(ints));
  EXPECT_ERROR(TypeError, "silu: ", silu(ints));
  EXPECT_ERROR(TypeError, "mish: ", mish(ints));
  EXPECT_ERROR(TypeError, "sigmoid: ", sigmoid(ints));
  EXPECT_ERROR(TypeError, "log_sigmoid: ", log_sigmoid(ints));
  EXPECT_ERROR(TypeError, "hard_sigmoid: ", hard_sigmoid(ints));
  EXPECT_ERROR(TypeError, "hard_swish: ", hard_swish(ints));
  EXPECT_ERROR(TypeError, "softplus: ", softplus(ints));
  EXPECT_ERROR(TypeError, "softsign: ", softsign(ints));
  EXPECT_ERROR(TypeError, "glu: ", glu(ints));
  EXPECT_ERROR(TypeError, "mean: ", mean(ints));
  EXPECT_ERROR(TypeError, "var: ", var(ints));
  EXPECT_ERROR(TypeError, "stddev: ", stddev(ints));
  EXPECT_ERROR(TypeError, "norm: ", norm(ints));
  EXPECT_ERROR(TypeError, "logsumexp: ", logsumexp(ints));
  EXPECT_ERROR(TypeError, "median: ", median(ints));
  EXPECT_ERROR(TypeError, "cov: ", cov(ints));
  EXPECT_ERROR(TypeError, "bernoulli: ", bernoulli(ints));
  EXPECT_ERROR(TypeError, "dropout: ", dropout(ints));
  EXPECT_ERROR(TypeError, "layer_norm: ", layer_norm(ints));
  EXPECT_ERROR(TypeError, "rms_norm: ", rms_norm(ints));
  EXPECT_ERROR(TypeError, "dequantize: ", dequantize(ints));
  EXPECT_ERROR(TypeError, "codes: ", codes(ints));
  EXPECT_ERROR(TypeError, "backward: ", backward(ints));
  EXPECT_ERROR(TypeError, "hypot: ", hypot(ints, ints));
  EXPECT_ERROR(TypeError, "atan2: ", atan2(ints, ints));
  EXPECT_ERROR(TypeError, "prelu: ", prelu(ints, ints));
  EXPECT_ERROR(TypeError, "softmax: ", softmax(ints, 0));
  EXPECT_ERROR(TypeError, "log_softmax: ", log_softmax(ints, 0));
  EXPECT_ERROR(TypeError, "softmin: ", softmin(ints, 0));
  EXPECT_ERROR(TypeError, "quiet_softmax: ", quiet_softmax(ints, 0));
  EXPECT_ERROR(TypeError, "prelu: ", prelu(ints, single));
  EXPECT_ERROR(TypeError, "lerp: ", lerp(ints, ints, 1));
  EXPECT_ERROR(TypeError, "categorical: ", categorical(ints, 1));
  EXPECT_ERROR(TypeError, "cosine_similarity: ", cosine_similarity(ints, ints, 0));
  EXPECT_ERROR(TypeError, "embedding: ", embedding(ints, int_matrix));
  EXPECT_ERROR(TypeError, "gradients: ", Gradients()[ints]);
  EXPECT_ERROR(TypeError, "backward: ", backward(row.require_grad(), ints));
  EXPECT_ERROR(TypeError, "quantize: ", quantize(ints, Scheme::int8_affine()));
  EXPECT_ERROR(TypeError, "fake_quantize: ", fake_quantize(ints, Scheme::int8_affine()));
  EXPECT_ERROR(TypeError, "calibrate: ", calibrate(ints, Scheme::int8_affine()));
  EXPECT_ERROR(TypeError, "quantize: ", quantize(ints, Scheme::int8_affine(), 0.5));
  EXPECT_ERROR(TypeError, "fake_quantize: ", fake_quantize(ints, Scheme::int8_affine(), 0.5));
}

TEST_F(AnyTensorErrors, LayersOnFloats) {
  const AnyTensor int_images = images.to<Int>();
  EXPECT_ERROR(TypeError, "conv2d: ", conv2d(int_images, images));
  EXPECT_ERROR(TypeError, "conv2d: ", conv2d(images, int_images));
  EXPECT_ERROR(TypeError, "conv2d: ", conv2d(images, images, ints));
  EXPECT_ERROR(TypeError, "conv_transpose2d: ", conv_transpose2d(int_images, images));
  EXPECT_ERROR(TypeError, "avg_pool2d: ", avg_pool2d(int_images, 2));
  EXPECT_ERROR(TypeError, "adaptive_avg_pool2d: ", adaptive_avg_pool2d(int_images, 2));
  EXPECT_ERROR(TypeError, "avg_pool3d: ", avg_pool3d(int_images, 2));
  EXPECT_ERROR(TypeError, "fold: ", fold(matrix > 0, 3, 2));
  EXPECT_ERROR(TypeError, "overlap_add: ", overlap_add(matrix > 0, 0, 1));
  EXPECT_ERROR(TypeError, "layer_norm: ", layer_norm(row, ints));
  EXPECT_ERROR(TypeError, "layer_norm: ", layer_norm(row, row, ints));
  EXPECT_ERROR(TypeError, "rms_norm: ", rms_norm(row, ints));
  EXPECT_ERROR(TypeError, "group_norm: ", group_norm(int_matrix, 2));
  EXPECT_ERROR(TypeError, "group_norm: ", group_norm(matrix, 2, row, ints));
  EXPECT_ERROR(TypeError, "batch_norm: ", batch_norm(int_matrix, row, row));
  EXPECT_ERROR(TypeError, "batch_norm: ", batch_norm(matrix, ints, row));
  EXPECT_ERROR(TypeError, "attention: ", attention(matrix, matrix, int_matrix));
  EXPECT_ERROR(TypeError, "rope: ", rope(int_matrix));
  EXPECT_ERROR(TypeError, "rope: ", rope(matrix, bools));
  EXPECT_ERROR(TypeError, "cross_entropy: ", cross_entropy(int_matrix, ints));
  EXPECT_ERROR(TypeError, "cross_entropy: ", cross_entropy(matrix, bools));
  EXPECT_ERROR(TypeError, "mse_loss: ", mse_loss(ints, ints));
  EXPECT_ERROR(TypeError, "huber_loss: ", huber_loss(row, ints));
  EXPECT_ERROR(TypeError, "ctc_loss: ", ctc_loss(int_matrix, ints, ints, ints));
  EXPECT_ERROR(TypeError, "ctc_loss: ", ctc_loss(matrix, row, ints, ints));
  EXPECT_ERROR(TypeError, "ctc_loss: ", ctc_loss(matrix, ints, ints, row));
  EXPECT_ERROR(TypeError, "binary_cross_entropy: ", binary_cross_entropy(row, bools));
  EXPECT_ERROR(TypeError, "binary_cross_entropy_with_logits: ", binary_cross_entropy_with_logits(ints, row));
  EXPECT_ERROR(TypeError, "grid_sample: ", grid_sample(int_images, images));
  EXPECT_ERROR(TypeError, "deform_conv2d: ", deform_conv2d(images, int_images, images));
  EXPECT_ERROR(TypeError, "deform_conv2d: ", deform_conv2d(images, images, images, ints));
  EXPECT_ERROR(TypeError, "nms: ", nms(int_matrix, row, 0.5));
  EXPECT_ERROR(TypeError, "nms: ", nms(matrix, ints, 0.5));
}

TEST_F(AnyTensorErrors, TensorsAmongOptions) {
  EXPECT_ERROR(TypeError, "cov: fweights: [4] of f32: the tensor is Float, but must be Int",
               cov(matrix, {.fweights = row}));
  EXPECT_ERROR(TypeError, "cov: aweights: ", cov(matrix, {.aweights = ints}));
  EXPECT_ERROR(ShapeError, "cov: aweights: [4, 4]: ", cov(matrix, {.aweights = matrix}));
  EXPECT_ERROR(TypeError, "deform_conv2d: mask: ", deform_conv2d(images, images, images, {.mask = bools}));
}

TEST_F(AnyTensorErrors, UsersFunctions) {
  const auto same = [](auto x) { return x; };
  const auto truncated = [](auto x) { return x.template to<Int>(); };
  const AnyTensor leaf = row.require_grad();
  const CustomOperation int_result("mine", truncated, [](auto gradient, auto) { return gradient; });
  const CustomOperation int_gradient("mine", same, [&](auto gradient, auto) { return truncated(gradient); });
  EXPECT_ERROR(TypeError, "mine: ", int_result(leaf));
  EXPECT_ERROR(TypeError, "CustomOperation: ", backward(sum(int_gradient(leaf))));
  EXPECT_ERROR(TypeError, "check_gradients: ", check_gradients(same, ints));
  EXPECT_ERROR(TypeError, "check_gradients: ", check_gradients(truncated, row));
}

TEST_F(AnyTensorErrors, ArithmeticOnBool) {
  EXPECT_ERROR(TypeError, "add: ", bools + bools);
  EXPECT_ERROR(TypeError, "negate: ", -bools);
  EXPECT_ERROR(TypeError, "multiply: ", bools *= true);
  EXPECT_ERROR(TypeError, "abs: ", abs(bools));
  EXPECT_ERROR(TypeError, "sign: ", sign(bools));
  EXPECT_ERROR(TypeError, "square: ", square(bools));
  EXPECT_ERROR(TypeError, "relu: ", relu(bools));
  EXPECT_ERROR(TypeError, "floor: ", floor(bools));
  EXPECT_ERROR(TypeError, "ceil: ", ceil(bools));
  EXPECT_ERROR(TypeError, "round: ", round(bools));
  EXPECT_ERROR(TypeError, "trunc: ", trunc(bools));
  EXPECT_ERROR(TypeError, "maximum: ", maximum(bools, bools));
  EXPECT_ERROR(TypeError, "pow: ", pow(bools, bools));
  EXPECT_ERROR(TypeError, "matmul: ", matmul(bools, bools));
  EXPECT_ERROR(TypeError, "dot: ", dot(bools, bools));
  EXPECT_ERROR(TypeError, "outer: ", outer(bools, bools));
  EXPECT_ERROR(TypeError, "cross: ", cross(bools, bools));
  EXPECT_ERROR(TypeError, "clamp: ", clamp(bools, bools));
  EXPECT_ERROR(TypeError, "linear: ", linear(bools, matrix > 0));
  EXPECT_ERROR(TypeError, "einsum: ", einsum<"i -> i">(bools));
  EXPECT_ERROR(TypeError, "einsum: ", einsum("i -> i", std::vector{bools}));
  EXPECT_ERROR(TypeError, "reduce: ", reduce<"i -> i">(bools, Reduction::sum));
  EXPECT_ERROR(TypeError, "reduce: ", reduce(bools, "i -> i", Reduction::sum));
}

TEST_F(AnyTensorErrors, BitsMasksAndIndices) {
  EXPECT_ERROR(TypeError, "or: ", row | row);
  EXPECT_ERROR(TypeError, "not: ", ~row);
  EXPECT_ERROR(TypeError, "not: ", !ints);
  EXPECT_ERROR(TypeError, "shift_left: ", row << 1);
  EXPECT_ERROR(TypeError, "shift_right: ", bools >> true);
  EXPECT_ERROR(TypeError, "where: ", where(ints, 1, 0));
  EXPECT_ERROR(TypeError, "mask_fill: ", mask_fill(row, ints, 0));
  EXPECT_ERROR(TypeError, "mask_select: ", mask_select(row, row));
  EXPECT_ERROR(TypeError, "operator bool: ", static_cast<bool>(single));
  EXPECT_ERROR(TypeError, "gather: ", gather(row, 0, row));
  EXPECT_ERROR(TypeError, "gather_nd: ", gather_nd(row, row));
  EXPECT_ERROR(TypeError, "embedding: ", embedding(row, matrix));
  EXPECT_ERROR(TypeError, "scatter: ", scatter(row, 0, bools, 1));
  EXPECT_ERROR(TypeError, "index_add: ", index_add(row, 0, row, 1));
  EXPECT_ERROR(TypeError, "scatter_nd: ", scatter_nd(row, row, 1));
  EXPECT_ERROR(TypeError, "repeat: ", repeat(row, row, 0));
  EXPECT_ERROR(TypeError, "one_hot: ", one_hot(row));
}

TEST_F(AnyTensorErrors, MixedKinds) {
  const Tensor<1> typed = ones({4});
  EXPECT_ERROR(TypeError, "add: ", row + ints);
  EXPECT_ERROR(TypeError, "add: ", typed + ints);
  EXPECT_ERROR(TypeError, "add: ", typed += ints);
  EXPECT_ERROR(TypeError, "subtract: ", ints -= typed);
  EXPECT_ERROR(TypeError, "lower: ", row < ints);
  EXPECT_ERROR(TypeError, "and: ", ints & bools);
  EXPECT_ERROR(TypeError, "assign: ", typed.assign(ints));
  EXPECT_ERROR(TypeError, "where: ", where(bools, row, ints));
  EXPECT_ERROR(TypeError, "clamp: ", clamp(row, ints));
  EXPECT_ERROR(TypeError, "clamp: ", clamp(row, {}, ints));
  EXPECT_ERROR(TypeError, "lerp: ", lerp(row, ints, 0.5));
  EXPECT_ERROR(TypeError, "lerp: ", lerp(row, row, ints));
  EXPECT_ERROR(TypeError, "is_close: ", is_close(row, ints));
  EXPECT_ERROR(TypeError, "all_close: ", all_close(row, ints));
  EXPECT_ERROR(TypeError, "matmul: ", matmul(row, ints));
  EXPECT_ERROR(TypeError, "dot: ", dot(row, ints));
  EXPECT_ERROR(TypeError, "outer: ", outer(row, ints));
  EXPECT_ERROR(TypeError, "searchsorted: ", searchsorted(row, ints));
  EXPECT_ERROR(TypeError, "cross: ", cross(ones({3}), ints.narrow(0, 0, 3)));
  EXPECT_ERROR(TypeError, "cosine_similarity: ", cosine_similarity(row, ints, 0));
  EXPECT_ERROR(TypeError, "linear: ", linear(row, int_matrix));
  EXPECT_ERROR(TypeError, "linear: ", linear(row, matrix, ints));
  EXPECT_ERROR(TypeError, "linear: ", linear(ints, int_matrix, row));
  EXPECT_ERROR(TypeError, "einsum: ", einsum<"i, i -> i">(row, ints));
  EXPECT_ERROR(TypeError, "einsum: ", einsum("i, i -> i", typed, ints));
  EXPECT_ERROR(TypeError, "cat: ", cat({row, ints}));
  EXPECT_ERROR(TypeError, "stack: ", stack({typed, ints}));
  EXPECT_ERROR(TypeError, "meshgrid: ", meshgrid({row, ints}));
  EXPECT_ERROR(TypeError, "scatter: ", scatter(row, 0, ints, ints));
  EXPECT_ERROR(TypeError, "index_add: ", index_add(row, 0, ints, ints));
  EXPECT_ERROR(TypeError, "scatter_nd: ", scatter_nd(row, ints.unsqueeze(1), ints));
  EXPECT_ERROR(TypeError, "slice_assign: ", slice_assign(row, {Range{}}, ints));
}

TEST_F(AnyTensorErrors, NumbersOfAWiderKind) {
  EXPECT_ERROR(TypeError, "multiply: ", ints * 0.5);
  EXPECT_ERROR(TypeError, "subtract: ", 0.5 - ints);
  EXPECT_ERROR(TypeError, "multiply: ", ints *= 2.0);
  EXPECT_ERROR(TypeError, "and: ", bools & 1);
  EXPECT_ERROR(TypeError, "pow: ", pow(ints, 2.0));
  EXPECT_ERROR(TypeError, "clamp: ", clamp(ints, 0.5));
  EXPECT_ERROR(TypeError, "where: ", where(bools, ints, 0.5));
  EXPECT_ERROR(TypeError, "is_close: ", is_close(ints, 0.5));
  EXPECT_ERROR(TypeError, "full_like: ", full_like(ints, 0.5));
  EXPECT_ERROR(TypeError, "full_like: ", full_like(bools, 1));
  EXPECT_ERROR(TypeError, "mask_fill: ", mask_fill(ints, bools, 0.5));
  EXPECT_ERROR(TypeError, "scatter: ", scatter(ints, 0, ints, 0.5));
  EXPECT_ERROR(TypeError, "index_add: ", index_add(ints, 0, ints, 0.5));
  EXPECT_ERROR(TypeError, "scatter_nd: ", scatter_nd(ints, ints.unsqueeze(1), 0.5));
  EXPECT_ERROR(TypeError, "slice_assign: ", slice_assign(ints, {0}, 0.5));
}

TEST_F(AnyTensorErrors, TooFewAxes) {
  EXPECT_ERROR(ShapeError, "sum: ", sum(single, 0));
  EXPECT_ERROR(ShapeError, "mean: ", mean(single, 0));
  EXPECT_ERROR(ShapeError, "max: ", max(single, 0));
  EXPECT_ERROR(ShapeError, "argmax: ", argmax(single, 0));
  EXPECT_ERROR(ShapeError, "var: ", var(single, 0));
  EXPECT_ERROR(ShapeError, "norm: ", norm(single, 0));
  EXPECT_ERROR(ShapeError, "logsumexp: ", logsumexp(single, 0));
  EXPECT_ERROR(ShapeError, "median: ", median(single, 0));
  EXPECT_ERROR(ShapeError, "cumsum: ", cumsum(single, 0));
  EXPECT_ERROR(ShapeError, "cumprod: ", cumprod(single, 0));
  EXPECT_ERROR(ShapeError, "cummax: ", cummax(single, 0));
  EXPECT_ERROR(ShapeError, "cummin: ", cummin(single, 0));
  EXPECT_ERROR(ShapeError, "sort: ", sort(single, 0));
  EXPECT_ERROR(ShapeError, "argsort: ", argsort(single, 0));
  EXPECT_ERROR(ShapeError, "softmax: ", softmax(single, 0));
  EXPECT_ERROR(ShapeError, "log_softmax: ", log_softmax(single, 0));
  EXPECT_ERROR(ShapeError, "softmin: ", softmin(single, 0));
  EXPECT_ERROR(ShapeError, "quiet_softmax: ", quiet_softmax(single, 0));
  EXPECT_ERROR(ShapeError, "glu: ", glu(single, 0));
  EXPECT_ERROR(ShapeError, "unbind: ", unbind(single, 0));
  EXPECT_ERROR(ShapeError, "sum: ", sum(row, {0, 1}));
  EXPECT_ERROR(ShapeError, "topk: ", topk(single, 1));
  EXPECT_ERROR(ShapeError, "split: ", split(single, 1));
  EXPECT_ERROR(ShapeError, "chunk: ", chunk(single, 1));
  EXPECT_ERROR(ShapeError, "categorical: ", categorical(single, 1));
  EXPECT_ERROR(ShapeError, "split: ", split(single, {1}));
  EXPECT_ERROR(ShapeError, "cat: ", cat({single, single}));
  EXPECT_ERROR(ShapeError, "take: ", take(single, 0, ints));
  EXPECT_ERROR(ShapeError, "index_add: ", index_add(single, 0, ints, 1));
  EXPECT_ERROR(ShapeError, "gather_nd: ", gather_nd(single, ints));
  EXPECT_ERROR(ShapeError, "gather_nd: ", gather_nd(row, ints.slice(0)));
  EXPECT_ERROR(ShapeError, "scatter_nd: ", scatter_nd(single, ints, 1));
  EXPECT_ERROR(ShapeError, "searchsorted: ", searchsorted(single, single));
  EXPECT_ERROR(ShapeError, "matmul: ", matmul(single, single));
  EXPECT_ERROR(ShapeError, "cross: ", cross(single, single));
  EXPECT_ERROR(ShapeError, "cosine_similarity: ", cosine_similarity(single, single));
  EXPECT_ERROR(ShapeError, "cross_entropy: ", cross_entropy(single, single));
  EXPECT_ERROR(ShapeError, "linear: ", linear(single, matrix));
  EXPECT_ERROR(ShapeError, "layer_norm: ", layer_norm(single));
  EXPECT_ERROR(ShapeError, "layer_norm: ", layer_norm(row, single));
  EXPECT_ERROR(ShapeError, "group_norm: ", group_norm(row, 2));
  EXPECT_ERROR(ShapeError, "batch_norm: ", batch_norm(row, row, row));
  EXPECT_ERROR(ShapeError, "attention: ", attention(row, matrix, matrix));
  EXPECT_ERROR(ShapeError, "rope: ", rope(row));
  EXPECT_ERROR(ShapeError, "tril: ", tril(row));
  EXPECT_ERROR(ShapeError, "triu: ", triu(row));
  EXPECT_ERROR(ShapeError, "trace: ", trace(row));
}

TEST_F(AnyTensorErrors, OtherRanks) {
  const AnyTensor eight_axes = ones({1, 1, 1, 1, 1, 1, 1, 1});
  EXPECT_ERROR(ShapeError, "add: ", row += matrix);
  EXPECT_ERROR(ShapeError, "assign: ", row.assign(matrix));
  EXPECT_ERROR(ShapeError, "item: ", static_cast<bool>(bools));
  EXPECT_ERROR(ShapeError, "prelu: ", prelu(matrix, matrix));
  EXPECT_ERROR(ShapeError, "dot: ", dot(matrix, matrix));
  EXPECT_ERROR(ShapeError, "outer: ", outer(row, matrix));
  EXPECT_ERROR(ShapeError, "linear: ", linear(matrix, row));
  EXPECT_ERROR(ShapeError, "linear: ", linear(matrix, matrix, matrix));
  EXPECT_ERROR(ShapeError, "cov: ", cov(images));
  EXPECT_ERROR(ShapeError, "diag: ", diag(images));
  EXPECT_ERROR(ShapeError, "gather: ", gather(matrix, 0, ints));
  EXPECT_ERROR(ShapeError, "embedding: ", embedding(ints, row));
  EXPECT_ERROR(ShapeError, "scatter: ", scatter(matrix, 0, ints, matrix));
  EXPECT_ERROR(ShapeError, "scatter: ", scatter(matrix, 0, int_matrix, row));
  EXPECT_ERROR(ShapeError, "index_add: ", index_add(matrix, 0, ints, row));
  EXPECT_ERROR(ShapeError, "slice_assign: ", slice_assign(row, {Range{}}, matrix));
  EXPECT_ERROR(ShapeError, "searchsorted: ", searchsorted(matrix, row));
  EXPECT_ERROR(ShapeError, "repeat: ", repeat(row, int_matrix, 0));
  EXPECT_ERROR(ShapeError, "meshgrid: ", meshgrid({matrix, matrix}));
  EXPECT_ERROR(ShapeError, "cat: ", cat({row, matrix}));
  EXPECT_ERROR(ShapeError, "stack: ", stack({row, matrix}));
  EXPECT_ERROR(ShapeError, "stack: ", stack({eight_axes}));
  EXPECT_ERROR(ShapeError, "unsqueeze: ", eight_axes.unsqueeze(0));
  EXPECT_ERROR(ShapeError, "one_hot: ", one_hot(eight_axes.to<Int>()));
  EXPECT_ERROR(ShapeError, "embedding: ", embedding(eight_axes.to<Int>(), matrix));
  EXPECT_ERROR(ShapeError, "take: ", take(eight_axes, 0, int_matrix));
  EXPECT_ERROR(ShapeError, "rearrange: ", rearrange<"a b -> b a">(row));
  EXPECT_ERROR(ShapeError, "einsum: ", einsum<"i j -> i">(row));
  EXPECT_ERROR(ShapeError, "conv2d: ", conv2d(matrix, images));
  EXPECT_ERROR(ShapeError, "conv3d: ", conv3d(images, images));
  EXPECT_ERROR(ShapeError, "conv2d: ", conv2d(images, images, matrix));
  EXPECT_ERROR(ShapeError, "avg_pool1d: ", avg_pool1d(images, 2));
  EXPECT_ERROR(ShapeError, "max_pool2d_with_indices: ", max_pool2d_with_indices(matrix, 2));
  EXPECT_ERROR(ShapeError, "max_pool3d: ", max_pool3d(matrix, 2));
  EXPECT_ERROR(ShapeError, "unfold: ", unfold(matrix, 2));
  EXPECT_ERROR(ShapeError, "fold: ", fold(images, 3, 2));
  EXPECT_ERROR(ShapeError, "overlap_add: ", overlap_add(row, 0, 1));
  EXPECT_ERROR(ShapeError, "ctc_loss: ", ctc_loss(images, ints, ints, ints));
  EXPECT_ERROR(ShapeError, "ctc_loss: ", ctc_loss(matrix, ints.slice(0), ints, ints));
  EXPECT_ERROR(ShapeError, "ctc_loss: ", ctc_loss(matrix, ints, int_matrix, ints));
  EXPECT_ERROR(ShapeError, "rms_norm: ", rms_norm(row, matrix));
  EXPECT_ERROR(ShapeError, "batch_norm: ", batch_norm(matrix, matrix, row));
  EXPECT_ERROR(ShapeError, "mse_loss: ", mse_loss(row, matrix));
  EXPECT_ERROR(ShapeError, "cross_entropy: ", cross_entropy(row, ints));
  EXPECT_ERROR(ShapeError, "interpolate: ", interpolate(matrix, {.size = 2}));
  EXPECT_ERROR(ShapeError, "interpolate: ", interpolate(images, InterpolateOptions<1>{.size = 2}));
  EXPECT_ERROR(ShapeError, "interpolate: ", interpolate(images.slice(0), {.size = 2}));
  EXPECT_ERROR(ShapeError, "grid_sample: ", grid_sample(matrix, images));
  EXPECT_ERROR(ShapeError, "deform_conv2d: ", deform_conv2d(images, matrix, images));
  EXPECT_ERROR(ShapeError, "nms: ", nms(row, row, 0.5));
  EXPECT_ERROR(ShapeError, "backward: ", backward(row.require_grad(), matrix));
}

}  // namespace
}  // namespace kiln::test
