// Every operation gives the same bits for an AnyTensor as for a typed tensor. The refusals are in
// any_tensor_errors_test.cpp.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/format.h"
#include "kiln/kiln.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

template <class Result, class Expected>
void expect_untyped(const Result& result, const Expected& expected) {
  static_assert(std::is_same_v<Result, AnyTensor> && !std::is_same_v<Expected, AnyTensor>);
  expect_identical(result, expected);
}

template <bool Erases, class T>
std::conditional_t<Erases, AnyTensor, T> erased_if(const T& x) {
  return x;
}

/// Compares `function` of the typed `operands` with the same call in which all of them are an `AnyTensor`, and with
/// each call in which just one is.
template <class Function, class... Ts>
void expect_same_untyped(const char* text, Function function, const Ts&... operands) {
  SCOPED_TRACE(text);
  const auto call = [&](const auto&... arguments) {
    seed(1);
    return function(arguments...);
  };
  const auto expected = call(operands...);
  expect_untyped(call(AnyTensor(operands)...), expected);
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    const auto with_one = [&]<std::size_t Which>(std::integral_constant<std::size_t, Which>) {
      expect_untyped(call(erased_if < I == Which > (operands)...), expected);
    };
    (with_one(std::integral_constant<std::size_t, I>()), ...);
  }(std::index_sequence_for<Ts...>());
}

// In the expression, x, y and z stand for the operands that follow it.
#define EXPECT_SAME_1(expression, ...) \
  expect_same_untyped(#expression, [&](const auto& x) { return expression; }, __VA_ARGS__)
#define EXPECT_SAME_2(expression, ...) \
  expect_same_untyped(#expression, [&](const auto& x, const auto& y) { return expression; }, __VA_ARGS__)
#define EXPECT_SAME_3(expression, ...) \
  expect_same_untyped(#expression, [&](const auto& x, const auto& y, const auto& z) { return expression; }, __VA_ARGS__)

class AnyTensorResults : public ::testing::Test {
 protected:
  Generator generator{7};
  const Tensor<2> matrix = rand({4, 4}, {.generator = &generator});
  const Tensor<1> row = rand({4}, {.generator = &generator});
  const Tensor<3> signals = rand({2, 4, 6}, {.generator = &generator});
  const Tensor<4> images = rand({1, 4, 5, 5}, {.generator = &generator});
  const Tensor<1, Int> order = {2, 0, 3, 1};
  const Tensor<2, Int> pairs = {{1, 0}, {3, 2}};
  const Tensor<2, Bool> mask = matrix > 0.5;
};

TEST_F(AnyTensorResults, Arithmetic) {
  EXPECT_SAME_2(x + y, matrix, row);
  EXPECT_SAME_2(x - y, matrix, row);
  EXPECT_SAME_2(x * y, matrix, row);
  EXPECT_SAME_2(x / y, matrix, row);
  EXPECT_SAME_2(x % y, matrix, row);
  EXPECT_SAME_2(fmod(x, y), matrix, row);
  EXPECT_SAME_2(pow(x, y), matrix, row);
  EXPECT_SAME_2(hypot(x, y), matrix, row);
  EXPECT_SAME_2(maximum(x, y), matrix, row);
  EXPECT_SAME_2(minimum(x, y), matrix, row);
  EXPECT_SAME_2(atan2(x, y), matrix, row);
  EXPECT_SAME_1(2 - x * 0.5, matrix);
  EXPECT_SAME_1(x + row(1), matrix);
  EXPECT_SAME_1(-x, matrix);
  EXPECT_SAME_1(clamp(x, 0.25), matrix);
  EXPECT_SAME_1(clamp(x, {}, 0.5), matrix);
  EXPECT_SAME_1(x * 3 / 2, order);
  EXPECT_SAME_3(clamp(x, y, z), matrix, row, matrix.transpose());
  EXPECT_SAME_3(lerp(x, y, z), matrix, row, matrix.transpose());
  EXPECT_SAME_1(abs(x), matrix);
  EXPECT_SAME_1(sign(x), matrix);
  EXPECT_SAME_1(square(x), matrix);
  EXPECT_SAME_1(reciprocal(x), matrix);
  EXPECT_SAME_1(sqrt(x), matrix);
  EXPECT_SAME_1(rsqrt(x), matrix);
  EXPECT_SAME_1(exp(x), matrix);
  EXPECT_SAME_1(expm1(x), matrix);
  EXPECT_SAME_1(log(x), matrix);
  EXPECT_SAME_1(log1p(x), matrix);
  EXPECT_SAME_1(log2(x), matrix);
  EXPECT_SAME_1(log10(x), matrix);
  EXPECT_SAME_1(erf(x), matrix);
  EXPECT_SAME_1(erfc(x), matrix);
  EXPECT_SAME_1(floor(x), matrix);
  EXPECT_SAME_1(ceil(x), matrix);
  EXPECT_SAME_1(round(x), matrix);
  EXPECT_SAME_1(trunc(x), matrix);
  EXPECT_SAME_1(sin(x), matrix);
  EXPECT_SAME_1(cos(x), matrix);
  EXPECT_SAME_1(tan(x), matrix);
  EXPECT_SAME_1(asin(x), matrix);
  EXPECT_SAME_1(acos(x), matrix);
  EXPECT_SAME_1(atan(x), matrix);
  EXPECT_SAME_1(sinh(x), matrix);
  EXPECT_SAME_1(cosh(x), matrix);
  EXPECT_SAME_1(tanh(x), matrix);
  EXPECT_SAME_1(asinh(x), matrix);
  EXPECT_SAME_1(atanh(x), matrix);
  EXPECT_SAME_1(acosh(x), matrix + 1);
}

TEST_F(AnyTensorResults, ComparisonsAndBits) {
  EXPECT_SAME_2(x == y, matrix, row);
  EXPECT_SAME_2(x != y, matrix, row);
  EXPECT_SAME_2(x < y, matrix, row);
  EXPECT_SAME_2(x <= y, matrix, row);
  EXPECT_SAME_2(x > y, matrix, row);
  EXPECT_SAME_2(x >= y, matrix, row);
  EXPECT_SAME_2(equal(x, y), matrix, row);
  EXPECT_SAME_2(not_equal(x, y), matrix, row);
  EXPECT_SAME_2(lower(x, y), matrix, row);
  EXPECT_SAME_2(lower_equal(x, y), matrix, row);
  EXPECT_SAME_2(greater(x, y), matrix, row);
  EXPECT_SAME_2(greater_equal(x, y), matrix, row);
  EXPECT_SAME_2(is_close(x, y), matrix, row);
  EXPECT_SAME_1(x > 1.5, order);
  EXPECT_SAME_1(~x, order);
  EXPECT_SAME_2(x & y, order, order.flip(0));
  EXPECT_SAME_2(x | y, order, order.flip(0));
  EXPECT_SAME_2(x ^ y, order, order.flip(0));
  EXPECT_SAME_2(x << y, order, order.flip(0));
  EXPECT_SAME_2(x >> y, order, order.flip(0));
  EXPECT_SAME_1(!x, mask);
  EXPECT_SAME_1(x & true, mask);
  EXPECT_SAME_1(where(x, 1, 2.5), mask);
  EXPECT_SAME_1(is_nan(x), matrix);
  EXPECT_SAME_1(is_inf(x), matrix);
  EXPECT_SAME_1(is_finite(x), matrix);
  EXPECT_SAME_3(where(x, y, z), mask, matrix, row);
  const AnyTensor any = matrix;
  EXPECT_TRUE(all_close(any, matrix + 1e-9));
  EXPECT_FALSE(all_close(any, 2));
  EXPECT_TRUE(all(any < 1));
  EXPECT_FALSE(all(any > 0.5));
}

TEST_F(AnyTensorResults, CompoundAssignment) {
  const AnyTensor any = Tensor<1, Int>{7, 9};
  const Tensor<1, Int> typed = {7, 9};
  const auto apply_all = [](const auto& x, const auto& two) {
    ((((x += two) *= 5) -= 1) /= two) %= 13;
    (((x <<= two) |= 3) &= 30) ^= two;
    x >>= 1;
  };
  apply_all(any, scalar(2));
  apply_all(typed, AnyTensor(scalar(2)));
  expect_values(any, {2, 2});
  expect_values(typed, {2, 2});
  typed.assign(any + 1);
  expect_values(typed, {3, 3});
}

TEST_F(AnyTensorResults, Activations) {
  EXPECT_SAME_1(relu(x), matrix - 0.5);
  EXPECT_SAME_1(leaky_relu(x), matrix - 0.5);
  EXPECT_SAME_1(elu(x), matrix - 0.5);
  EXPECT_SAME_1(selu(x), matrix - 0.5);
  EXPECT_SAME_1(celu(x), matrix - 0.5);
  EXPECT_SAME_1(gelu(x), matrix - 0.5);
  EXPECT_SAME_1(silu(x), matrix - 0.5);
  EXPECT_SAME_1(mish(x), matrix - 0.5);
  EXPECT_SAME_1(sigmoid(x), matrix - 0.5);
  EXPECT_SAME_1(log_sigmoid(x), matrix - 0.5);
  EXPECT_SAME_1(hard_sigmoid(x), matrix - 0.5);
  EXPECT_SAME_1(hard_swish(x), matrix - 0.5);
  EXPECT_SAME_1(softplus(x), matrix - 0.5);
  EXPECT_SAME_1(softsign(x), matrix - 0.5);
  EXPECT_SAME_1(glu(x), matrix - 0.5);
  EXPECT_SAME_2(prelu(x, y), matrix - 0.5, row);
  EXPECT_SAME_1(softmax(x, 1), matrix);
  EXPECT_SAME_1(log_softmax(x, 1), matrix);
  EXPECT_SAME_1(softmin(x, 1), matrix);
  EXPECT_SAME_1(quiet_softmax(x, 1), matrix);
}

TEST_F(AnyTensorResults, Reductions) {
  EXPECT_SAME_1(sum(x), signals);
  EXPECT_SAME_1(sum(x, {0, 2}, keepdim), signals);
  EXPECT_SAME_1(mean(x), signals);
  EXPECT_SAME_1(mean(x, {0, 2}, keepdim), signals);
  EXPECT_SAME_1(prod(x), signals);
  EXPECT_SAME_1(prod(x, {0, 2}, keepdim), signals);
  EXPECT_SAME_1(max(x), signals);
  EXPECT_SAME_1(max(x, {0, 2}, keepdim), signals);
  EXPECT_SAME_1(min(x), signals);
  EXPECT_SAME_1(min(x, {0, 2}, keepdim), signals);
  EXPECT_SAME_1(kiln::any(x), signals);
  EXPECT_SAME_1(kiln::any(x, {0, 2}, keepdim), signals);
  EXPECT_SAME_1(all(x), signals);
  EXPECT_SAME_1(all(x, {0, 2}, keepdim), signals);
  EXPECT_SAME_1(var(x), signals);
  EXPECT_SAME_1(var(x, {0, 2}, keepdim), signals);
  EXPECT_SAME_1(stddev(x), signals);
  EXPECT_SAME_1(stddev(x, {0, 2}, keepdim), signals);
  EXPECT_SAME_1(norm(x), signals);
  EXPECT_SAME_1(norm(x, {0, 2}, keepdim), signals);
  EXPECT_SAME_1(logsumexp(x), signals);
  EXPECT_SAME_1(logsumexp(x, {0, 2}, keepdim), signals);
  EXPECT_SAME_1(median(x), signals);
  EXPECT_SAME_1(median(x, {0, 2}, keepdim), signals);
  EXPECT_SAME_1(sum(x, 1), signals);
  EXPECT_SAME_1(sum(x, Axes{0, 1}), signals);
  EXPECT_SAME_1(sum(x, keepdim), signals);
  EXPECT_SAME_1(argmax(x, 1), signals);
  EXPECT_SAME_1(argmin(x), signals);
  EXPECT_SAME_1(var(x, 1, {.correction = 1}), signals);
  EXPECT_SAME_1(norm(x, {0, 1}, {.p = 1}), signals);
  EXPECT_SAME_1(sum(x), mask);
  EXPECT_SAME_1(cov(x), matrix);
  expect_identical(cov(matrix, {.fweights = AnyTensor(order), .aweights = AnyTensor(row)}),
                   cov(matrix, {.fweights = {2, 0, 3, 1}, .aweights = row}));
}

TEST_F(AnyTensorResults, ATensorAmongOptionsIsAnOperandLikeAnyOther) {
  const CovarianceOptions options = {.fweights = AnyTensor(order), .aweights = row};
  expect_identical(cumsum(options.aweights, 0), cumsum(row, 0));
  expect_identical(take(row, 0, options.fweights), take(row, 0, order));
  EXPECT_EQ(fmt::format("{}", options.aweights), to_string(row));
}

TEST_F(AnyTensorResults, FlatteningOfAxesThatAreTemplateArguments) {
  EXPECT_SAME_1(x.template flatten<1>(), signals);
  EXPECT_SAME_1((x.template flatten<0, -2>()), signals);
}

TEST_F(AnyTensorResults, ScansAndSorting) {
  EXPECT_SAME_1(cumsum(x, 1), matrix);
  EXPECT_SAME_1(cumprod(x, 1), matrix);
  EXPECT_SAME_1(cummax(x, 1).values, matrix);
  EXPECT_SAME_1(cummin(x, 1).indices, matrix);
  EXPECT_SAME_1(sort(x).values, matrix);
  EXPECT_SAME_1(sort(x, {.descending = true}).indices, matrix);
  EXPECT_SAME_1(argsort(x, 0), matrix);
  EXPECT_SAME_1(topk(x, 2).indices, matrix);
  EXPECT_SAME_1(topk(x, 2, {.largest = false}).values, matrix);
  EXPECT_SAME_1(unique(x).values, matrix);
  EXPECT_SAME_1(unique(x).inverse, matrix);
  EXPECT_SAME_1(unique(x).counts, matrix);
  EXPECT_SAME_2(searchsorted(x, y), sort(row).values, matrix);
}

TEST_F(AnyTensorResults, Products) {
  EXPECT_SAME_2(matmul(x, y), matrix, matrix.flip(0));
  EXPECT_SAME_2(linear(x, y), matrix, matrix.flip(0));
  EXPECT_SAME_2(cosine_similarity(x, y), matrix, matrix.flip(0));
  EXPECT_SAME_3(linear(x, y, z), matrix, matrix, row);
  EXPECT_SAME_2(dot(x, y), order, order);
  EXPECT_SAME_2(outer(x, y), order, order);
  EXPECT_SAME_2(cross(x, y), row.narrow(0, 0, 3), row.narrow(0, 1, 3));
  EXPECT_SAME_1(trace(x), matrix);
}

TEST_F(AnyTensorResults, Patterns) {
  EXPECT_SAME_2(einsum<"i j, j -> i">(x, y), matrix, row);
  EXPECT_SAME_2(einsum("i j, j -> i", x, y), matrix, row);
  EXPECT_SAME_1(einsum("i j, j k -> i k", (std::vector{x, x})), matrix);
  EXPECT_SAME_1(rearrange<"a b -> (b a)">(x), matrix);
  EXPECT_SAME_1(rearrange(x, "a b -> b a"), matrix);
  EXPECT_SAME_1(reduce<"a b -> a">(x, Reduction::max), matrix);
  EXPECT_SAME_1(reduce(x, "a b -> b", Reduction::sum), matrix);
  EXPECT_SAME_1(repeat<"a b -> a b 2">(x), matrix);
  EXPECT_SAME_1(repeat(x, "a b -> 2 a b"), matrix);
  const AnyTensor any = matrix;
  assert_tensor(any * 1).has_dims({4, 4}).equals(matrix).is_close(any);
  EXPECT_EQ((unpack<"n", "n n">(any)[0]), 4);
}

TEST_F(AnyTensorResults, Indexing) {
  EXPECT_SAME_2(gather(x, 1, y), matrix, pairs);
  EXPECT_SAME_2(take(x, 0, y), matrix, pairs);
  EXPECT_SAME_2(gather_nd(x, y), matrix, pairs);
  EXPECT_SAME_2(embedding(y, x), matrix, pairs);
  EXPECT_SAME_2(scatter(x, 0, y, 5), matrix, pairs);
  EXPECT_SAME_3(scatter(x, 1, y, z, {.mode = ScatterMode::add}), matrix, pairs, matrix);
  EXPECT_SAME_3(index_add(x, 0, y, z), matrix, order, matrix);
  EXPECT_SAME_3(scatter_nd(x, y, z), matrix, pairs, row.narrow(0, 0, 2));
  EXPECT_SAME_2(slice_assign(x, {1, Range{}}, y), matrix, row);
  EXPECT_SAME_2(mask_fill(x, y, 0), matrix, mask);
  EXPECT_SAME_2(mask_select(x, y), matrix, mask);
  EXPECT_SAME_1(nonzero(x), mask);
}

TEST_F(AnyTensorResults, ScatterReusesTheMemoryOfAnRvalue) {
  AnyTensor x = zeros({4, 1024}).eval();
  const float* memory = x.buffer<float>().data();
  EXPECT_ERROR(TypeError, "index_add: ", index_add(std::move(x), 0, AnyTensor(row), 1));
  x = index_add(std::move(x), 0, order, 1);  // NOLINT(bugprone-use-after-move): the refused call left it intact
  EXPECT_EQ(x.buffer<float>().data(), memory);
  expect_all(x, 1);
}

TEST_F(AnyTensorResults, JoiningAndShapes) {
  EXPECT_SAME_2(cat({x, y}, 1), matrix, matrix.flip(0));
  EXPECT_SAME_2(stack({x, y}), matrix, matrix.flip(0));
  EXPECT_SAME_1(cat((std::vector{x, x})), matrix);
  EXPECT_SAME_1(stack((std::array{x, x}), 1), matrix);
  EXPECT_SAME_1(split(x, 3)[1], matrix);
  EXPECT_SAME_1(split(x, {1, 3}, 1)[1], matrix);
  EXPECT_SAME_1(split(x, std::vector<int>(2, 2))[1], matrix);
  EXPECT_SAME_1(chunk(x, 2)[1], matrix);
  EXPECT_SAME_1(unbind(x)[2], matrix);
  EXPECT_SAME_1(repeat(x, 2, 0), matrix);
  EXPECT_SAME_1(repeat(x, 2), matrix);
  EXPECT_SAME_1(tile(x, {2, 1}), matrix);
  EXPECT_SAME_1(roll(x, 1), matrix);
  EXPECT_SAME_1(roll(x, 1, 0), matrix);
  EXPECT_SAME_1(roll(x, {1, 2}, {0, 1}), matrix);
  EXPECT_SAME_1(pad(x, {{.axis = 1, .before = 1, .after = 2}}), matrix);
  EXPECT_SAME_1(tril(x), matrix);
  EXPECT_SAME_1(triu(x, 1), matrix);
  EXPECT_SAME_1(diag(x), matrix);
  EXPECT_SAME_2(repeat(x, y, 0), row, order);
  EXPECT_SAME_2(repeat(x, y), row, order);
}

TEST_F(AnyTensorResults, CreationAndSampling) {
  EXPECT_SAME_1(zeros_like(x), matrix);
  EXPECT_SAME_1(ones_like(x), matrix);
  EXPECT_SAME_1(full_like(x, 2), matrix);
  EXPECT_SAME_1(x.template to<Int>(DType::u8), matrix);
  EXPECT_SAME_1(bernoulli(x), matrix);
  EXPECT_SAME_1(bernoulli<Bool>(x), matrix);
  EXPECT_SAME_1(categorical(x, 2), matrix);
  EXPECT_SAME_1(dropout(x, 0.25), matrix);
  EXPECT_SAME_1(one_hot(x), order);
  EXPECT_SAME_1(one_hot<Float>(x, 5), order);
  EXPECT_SAME_1(meshgrid({x, x})[1], order);
}

TEST_F(AnyTensorResults, Convolution) {
  EXPECT_SAME_2(conv1d(x, y), signals, ones({4, 4, 2}));
  EXPECT_SAME_3(conv1d(x, y, z, {.stride = 2}), signals, ones({4, 4, 2}), row);
  EXPECT_SAME_2(conv_transpose1d(x, y), signals, ones({4, 4, 2}));
  EXPECT_SAME_3(conv_transpose1d(x, y, z, {.stride = 2}), signals, ones({4, 4, 2}), row);
  EXPECT_SAME_2(conv2d(x, y), images, ones({4, 4, 2, 2}));
  EXPECT_SAME_3(conv2d(x, y, z, {.stride = 2}), images, ones({4, 4, 2, 2}), row);
  EXPECT_SAME_2(conv_transpose2d(x, y), images, ones({4, 4, 2, 2}));
  EXPECT_SAME_3(conv_transpose2d(x, y, z, {.stride = 2}), images, ones({4, 4, 2, 2}), row);
  EXPECT_SAME_2(conv3d(x, y), images, ones({4, 1, 2, 2, 2}));
  EXPECT_SAME_3(conv3d(x, y, z, {.stride = 2}), images, ones({4, 1, 2, 2, 2}), row);
  EXPECT_SAME_2(conv_transpose3d(x, y), images, ones({1, 4, 2, 2, 2}));
  EXPECT_SAME_3(conv_transpose3d(x, y, z), images, ones({1, 4, 2, 2, 2}), row);
  expect_identical(conv2d(images, images, AnyTensor()), conv2d(images, images));
}

TEST_F(AnyTensorResults, Pooling) {
  EXPECT_SAME_1(max_pool1d(x, 2), signals);
  EXPECT_SAME_1(avg_pool1d(x, 2), signals);
  EXPECT_SAME_1(adaptive_max_pool1d(x, 2), signals);
  EXPECT_SAME_1(adaptive_avg_pool1d(x, 2), signals);
  EXPECT_SAME_1(max_pool1d_with_indices(x, 2).indices, signals);
  EXPECT_SAME_1(adaptive_max_pool1d_with_indices(x, 2).indices, signals);
  EXPECT_SAME_1(max_pool2d(x, 2), images);
  EXPECT_SAME_1(avg_pool2d(x, 2), images);
  EXPECT_SAME_1(adaptive_max_pool2d(x, 2), images);
  EXPECT_SAME_1(adaptive_avg_pool2d(x, 2), images);
  EXPECT_SAME_1(max_pool2d_with_indices(x, 2).indices, images);
  EXPECT_SAME_1(adaptive_max_pool2d_with_indices(x, 2).indices, images);
  EXPECT_SAME_1(max_pool3d(x, 2), images);
  EXPECT_SAME_1(avg_pool3d(x, 2), images);
  EXPECT_SAME_1(adaptive_max_pool3d(x, 2), images);
  EXPECT_SAME_1(adaptive_avg_pool3d(x, 2), images);
  EXPECT_SAME_1(max_pool3d_with_indices(x, 2).indices, images);
  EXPECT_SAME_1(adaptive_max_pool3d_with_indices(x, 2).indices, images);
}

TEST_F(AnyTensorResults, Folding) {
  EXPECT_SAME_1(unfold(x, 2), images);
  EXPECT_SAME_1(fold(x, 3, 2), matrix);
  EXPECT_SAME_1(overlap_add(x, 1, 2), signals);
}

TEST_F(AnyTensorResults, NormsAndAttention) {
  EXPECT_SAME_1(layer_norm(x), matrix);
  EXPECT_SAME_1(rms_norm(x, {.epsilon = 0.5}), matrix);
  EXPECT_SAME_1(group_norm(x, 2), matrix);
  EXPECT_SAME_1(rope(x), matrix);
  EXPECT_SAME_2(layer_norm(x, y), matrix, row);
  EXPECT_SAME_2(rms_norm(x, y), matrix, row);
  EXPECT_SAME_3(layer_norm(x, y, z), matrix, row, row.flip(0));
  EXPECT_SAME_3(group_norm(x, 2, y, z), matrix, row, row.flip(0));
  EXPECT_SAME_3(batch_norm(x, y, z).output, matrix, row, row.flip(0));
  EXPECT_SAME_3(batch_norm(x, row, row, y, z, {.training = true}).running_variance, matrix, row, row.flip(0));
  EXPECT_SAME_2(rope(x, y), matrix, order);
  EXPECT_SAME_3(attention(x, y, z, {.causal = true}), signals, signals.flip(1), signals);
  expect_identical(layer_norm(matrix, AnyTensor(), row), layer_norm(matrix, Tensor<1>(), row));
}

TEST_F(AnyTensorResults, Losses) {
  EXPECT_SAME_2(cross_entropy(x, y), matrix, order);
  EXPECT_SAME_2(cross_entropy(x, y, unreduced), matrix, order);
  EXPECT_SAME_2(binary_cross_entropy(x, y), matrix, row);
  EXPECT_SAME_2(binary_cross_entropy(x, y, unreduced), matrix, row);
  EXPECT_SAME_2(binary_cross_entropy_with_logits(x, y), matrix, row);
  EXPECT_SAME_2(binary_cross_entropy_with_logits(x, y, unreduced), matrix, row);
  EXPECT_SAME_2(mse_loss(x, y), matrix, row);
  EXPECT_SAME_2(mse_loss(x, y, unreduced), matrix, row);
  EXPECT_SAME_2(huber_loss(x, y), matrix, row);
  EXPECT_SAME_2(huber_loss(x, y, unreduced), matrix, row);
  const Tensor<1, Int> counts = {1, 0, 1, 1};
  EXPECT_SAME_3(ctc_loss(x, y, z, z, {.blank = 4}), signals, order.unsqueeze(1), counts);
  EXPECT_SAME_3(ctc_loss(x, y, z, z, {.blank = 4}, unreduced), signals, order.unsqueeze(1), counts);
}

TEST_F(AnyTensorResults, Vision) {
  EXPECT_SAME_1(interpolate(x, {.size = 3}), images);
  EXPECT_SAME_1(interpolate(x, InterpolateOptions<1>{.size = 3}), signals);
  EXPECT_SAME_2(grid_sample(x, y), images, images.narrow(3, 0, 2));
  const Tensor<4> offset = full({1, 2, 5, 5}, 0.25);
  const Tensor<4> weight = matrix.reshape({4, 4, 1, 1});
  EXPECT_SAME_3(deform_conv2d(x, y, z), images, offset, weight);
  EXPECT_SAME_2(deform_conv2d(x, offset, weight, y, {.mask = x.narrow(1, 0, 1)}), images, row);
  EXPECT_SAME_2(nms(x, y, 0.1), cumsum(matrix, 1), row);
}

TEST_F(AnyTensorResults, Quantization) {
  const Scheme scheme = Scheme::int8_affine();
  EXPECT_SAME_1(dequantize(quantize(x, scheme)), matrix);
  EXPECT_SAME_1(codes(quantize(x, scheme, 0.01)), matrix);
  EXPECT_SAME_1(dequantize(quantize(x, calibrate(x, scheme))), matrix);
  EXPECT_SAME_1(fake_quantize(x, scheme), matrix);
  EXPECT_SAME_1(fake_quantize(x, scheme, 0.01), matrix);
  EXPECT_SAME_1(fake_quantize(x, calibrate(x, scheme)), matrix);
}

TEST_F(AnyTensorResults, Gradients) {
  const Tensor<2> leaf = matrix.require_grad();
  const auto cube = [](const auto& value) { return value * square(value); };
  const CustomOperation rounding(
      "rounding", [](auto value) { return round(value); }, [](auto gradient, auto value) { return gradient * value; });
  EXPECT_SAME_1(backward(sum(exp(x)))[x], leaf);
  EXPECT_SAME_1(backward(exp(x), matrix)[x], leaf);
  EXPECT_SAME_1(backward(sum(checkpoint(cube, x)))[x], leaf);
  EXPECT_SAME_1(backward(sum(rounding(x)))[x], leaf);
  check_gradients(cube, AnyTensor(row));
  check_gradients([](auto x, auto y) { return take(x, 0, y); }, std::tuple(AnyTensor(row), order));
  EXPECT_THROW(check_gradients(rounding, AnyTensor(row)), GradientError);
}

// A function over `Tensor<Rank, K>`, as users write them.
template <int Rank, Kind K>
Tensor<Rank, K> residual(const Tensor<Rank, K>& x) {
  return x + gelu(x).template as<Rank, K>();
}

TEST_F(AnyTensorResults, ATemplateOverTensorsTakesIt) { EXPECT_SAME_1(residual(x), matrix); }

}  // namespace
}  // namespace kiln::test
