// Every family of operations with a complex tensor or number: it gives the right value, or is refused by name.
#include <string>

#include "kiln/data.h"
#include "kiln/nn.h"
#include "ops/complex/complex_values.h"

namespace kiln::test {
namespace {

struct ComplexCall {
  const char* name;
  /// `z` is [2, 2, 3], and `x` is its real part.
  AnyTensor (*call)(const AnyTensor& z, const AnyTensor& x);
};

#define KILN_CALL(name, ...) \
  {name,                     \
   []([[maybe_unused]] const AnyTensor& z, [[maybe_unused]] const AnyTensor& x) -> AnyTensor { return __VA_ARGS__; }}
#define KILN_CALL_OF(function, ...) KILN_CALL(#function, function(__VA_ARGS__))

AnyTensor sweep_indices(const Shape& shape) { return (arange(AnyTensor(zeros(shape)).size()) / 2 % 2).reshape(shape); }

// These are linear, with real coefficients, so they act on each part as they do on a real tensor.
const ComplexCall linear_calls[] = {
    KILN_CALL("views", z.permute({2, 0, 1}).flip(0).slice(Range{1}).diagonal().unfold(0, 1, 1).clone()),
    KILN_CALL("reshape", z.transpose().reshape({-1, 2}).expand({2, 6, 2})),
    KILN_CALL("cat", cat({z, z.flip(2)}, 1)),
    KILN_CALL("stack", stack(unbind(z, 1), 2)),
    KILN_CALL("split", split(z, 2, 2)[0] + chunk(z, 3, 2)[1]),
    KILN_CALL("pad", pad(z, {{.axis = 2, .before = 2, .after = -1}})),
    KILN_CALL("reflect", pad(z, {{.axis = 2, .before = 2, .after = 1}}, {.mode = PadMode::reflect})),
    KILN_CALL("edge", pad(z, {{.axis = 1, .before = 2, .after = 1}}, {.mode = PadMode::edge})),
    KILN_CALL_OF(roll, z, 1, 2),
    KILN_CALL_OF(tile, z, Shape{2, 1}),
    KILN_CALL_OF(repeat, z, Tensor<1, Int>{2, 0, 1}, 2),
    KILN_CALL("triangles", triu(z) - tril(z, -1)),
    KILN_CALL("diag", diag(diag(z.slice(0)), 1)),
    KILN_CALL("meshgrid", meshgrid({z.slice(0, 0), z.slice(1, 1)})[1]),
    KILN_CALL_OF(gather, z, 1, sweep_indices({2, 3, 3})),
    KILN_CALL_OF(take, z, 2, sweep_indices({4})),
    KILN_CALL_OF(gather_nd, z, sweep_indices({3, 2})),
    KILN_CALL_OF(scatter, z, 2, sweep_indices({2, 2, 3}), z.flip(0)),
    KILN_CALL_OF(index_add, z.clone(), 2, sweep_indices({3}), z),
    KILN_CALL_OF(scatter_nd, z, sweep_indices({2, 1}), z, {.mode = ScatterMode::add}),
    KILN_CALL_OF(slice_assign, z, {0, Range{1}}, z.slice(1, 0)),
    KILN_CALL_OF(mask_select, z, sweep_indices({3}) == 0),
    KILN_CALL_OF(mask_fill, z, sweep_indices({3}) == 0, 0),
    KILN_CALL_OF(where, sweep_indices({3}) == 0, z, -z),
    KILN_CALL_OF(lerp, z, z.flip(1), 0.25),
    KILN_CALL("sum", sum(z, {0, 2}, keepdim) + mean(z) + trace(z.slice(0))),
    KILN_CALL_OF(cumsum, z, 2),
    KILN_CALL_OF(unfold, z, {2, 2}),
    KILN_CALL("fold", fold(z, {2, 3}, {2, 1})),
    KILN_CALL_OF(overlap_add, z, 1, 2),
    KILN_CALL_OF(rearrange, z, "a b c -> (c a) b"),
    KILN_CALL_OF(reduce, z, "a b c -> c", Reduction::mean),
    KILN_CALL("einsum", einsum("a a c -> c", z)),
    KILN_CALL("checkpoint", checkpoint([](const AnyTensor& a) { return a.transpose().clone() * 2; }, z)),
};

TEST(ComplexSweep, LinearOperationsActOnEachPartAndHaveGradients) {
  const AnyTensor z = complex_noise({2, 2, 3});
  for (const ComplexCall& row : linear_calls) {
    SCOPED_TRACE(row.name);
    const AnyTensor expected = make_complex(row.call(real(z), {}), row.call(imag(z), {}));
    expect_identical(row.call(z.eval(), {}) + 0, expected + 0);
    expect_identical(row.call(make_complex(real(z), imag(z)), {}) + 0, expected + 0);

    const AnyTensor weights = complex_noise(expected.shape(), 2);
    const auto gradient = [&](const AnyTensor& input, const AnyTensor& seed) {
      const AnyTensor leaf = input.require_grad();
      return backward(row.call(leaf, {}), seed)[leaf];
    };
    expect_complex_near(gradient(z, weights),
                        make_complex(gradient(real(z), real(weights)), gradient(real(z), imag(weights))));
  }
}

constexpr Z unit_i(0, 1);

const ComplexCall refused_calls[] = {
    KILN_CALL_OF(floor, z),
    KILN_CALL_OF(ceil, z),
    KILN_CALL_OF(trunc, z),
    KILN_CALL_OF(erf, z),
    KILN_CALL_OF(erfc, z),
    KILN_CALL_OF(maximum, x, z),
    KILN_CALL_OF(minimum, x, unit_i),
    KILN_CALL_OF(fmod, z, 2),
    KILN_CALL("remainder", x % z),
    KILN_CALL_OF(hypot, x, z),
    KILN_CALL_OF(atan2, unit_i, x),
    KILN_CALL_OF(lower, x, unit_i),
    KILN_CALL_OF(greater_equal, z, z),
    KILN_CALL("and", z& z),
    KILN_CALL("not", !z),
    KILN_CALL("equal", (x > 0) == unit_i),
    KILN_CALL("add", x.to(DType::i32) + unit_i),
    KILN_CALL_OF(clamp, z, 0),
    KILN_CALL_OF(clamp, x, z),
    KILN_CALL_OF(clamp, x, 0, unit_i),
    KILN_CALL_OF(make_complex, z, x),
    KILN_CALL_OF(make_complex, x, unit_i),
    KILN_CALL_OF(polar, x, z),
    KILN_CALL_OF(as_complex, z),
    KILN_CALL("to", z.to(DType::f64)),
    KILN_CALL_OF(full_like, x, unit_i),
    KILN_CALL_OF(one_hot, z),
    KILN_CALL("add", x.clone() += z),
    KILN_CALL("multiply", x.clone() *= unit_i),
    KILN_CALL("assign", x.clone().assign(z), x),
    KILN_CALL("fill", x.clone().fill(unit_i), x),
    KILN_CALL_OF(max, z),
    KILN_CALL_OF(min, z, 0),
    KILN_CALL_OF(argmax, z),
    KILN_CALL_OF(argmin, z),
    KILN_CALL_OF(median, z),
    KILN_CALL_OF(logsumexp, z),
    KILN_CALL_OF(cov, z.slice(0)),
    KILN_CALL("cummax", cummax(z, 0).values),
    KILN_CALL("cummin", cummin(z, 0).values),
    KILN_CALL("sort", sort(z).values),
    KILN_CALL_OF(argsort, z),
    KILN_CALL("topk", topk(z, 1).values),
    KILN_CALL("unique", unique(z).values),
    KILN_CALL_OF(searchsorted, x, z),
    KILN_CALL_OF(searchsorted, z, x),
    KILN_CALL_OF(reduce, z, "a b c -> c", Reduction::max),
    KILN_CALL_OF(gather, x, 0, z),
    KILN_CALL_OF(scatter, x, 0, sweep_indices({2, 2, 3}), z),
    KILN_CALL_OF(scatter, z, 0, sweep_indices({2, 2, 3}), z, {.mode = ScatterMode::max}),
    KILN_CALL_OF(scatter_nd, z, sweep_indices({2, 1}), 0, {.mode = ScatterMode::min}),
    KILN_CALL_OF(index_add, x, 0, sweep_indices({2}), unit_i),
    KILN_CALL_OF(slice_assign, x, {0}, z.slice(0)),
    KILN_CALL_OF(mask_fill, x, x > 0, unit_i),
    KILN_CALL_OF(where, z, x, x),
    KILN_CALL_OF(pad, x, {{.axis = 0, .before = 1, .after = 1}}, {.value = unit_i}),
    KILN_CALL_OF(signbit, z),
    KILN_CALL_OF(copysign, x, unit_i),
    KILN_CALL_OF(nextafter, x, z),
    KILN_CALL_OF(logaddexp, z, x),
    KILN_CALL_OF(floor_divide, x, z),
    KILN_CALL_OF(bit_cast, z, DType::f64),
    KILN_CALL_OF(isin, x, unit_i),
    KILN_CALL_OF(quantile, x, unit_i),
    KILN_CALL_OF(nanmax, z),
    KILN_CALL_OF(nanvar, z),
    KILN_CALL_OF(cdist, x, z),
    KILN_CALL_OF(interp, unit_i, x.slice(0, 0, Range{0, 1}), x.slice(0, 0, Range{0, 1})),
    KILN_CALL("histogram", histogram(x, 3, z).counts),
    KILN_CALL("rfft", fft::rfft(z)),
    KILN_CALL_OF(cosine_similarity, x, z),
    KILN_CALL_OF(embedding, sweep_indices({2}), z.slice(0)),
    KILN_CALL_OF(relu, z),
    KILN_CALL_OF(sigmoid, z),
    KILN_CALL_OF(gelu, z),
    KILN_CALL_OF(silu, z),
    KILN_CALL_OF(elu, z),
    KILN_CALL_OF(leaky_relu, z),
    KILN_CALL_OF(prelu, x, z.slice(0, 0, 0)),
    KILN_CALL_OF(softplus, z),
    KILN_CALL_OF(glu, z, 0),
    KILN_CALL_OF(softmax, z, 0),
    KILN_CALL_OF(log_softmax, z, 0),
    KILN_CALL_OF(dropout, z, 0.5),
    KILN_CALL_OF(bernoulli, z),
    KILN_CALL_OF(layer_norm, z),
    KILN_CALL_OF(rms_norm, x, z.slice(0, 0)),
    KILN_CALL_OF(group_norm, z, 1),
    KILN_CALL_OF(mse_loss, x, z),
    KILN_CALL_OF(cross_entropy, x, z),
    KILN_CALL_OF(cross_entropy, x, x, {.weight = z.slice(0, Range{}, 0)}),
    KILN_CALL_OF(attention, x, x, z),
    KILN_CALL_OF(attention, x, x, x, {.mask = z.narrow(2, 0, 2)}),
    KILN_CALL_OF(rope, z),
    KILN_CALL_OF(conv1d, x, z),
    KILN_CALL_OF(max_pool1d, z, 2),
    KILN_CALL_OF(avg_pool1d, z, 2),
    KILN_CALL_OF(adaptive_max_pool1d, z, 2),
    KILN_CALL_OF(interpolate, z.unsqueeze(0), {.size = {4, 4}}),
    KILN_CALL_OF(grid_sample, z.unsqueeze(0), x.unsqueeze(0)),
    KILN_CALL_OF(nms, z.slice(0), x.slice(0, 0), 0.5),
    KILN_CALL_OF(dequantize, z),
    KILN_CALL("backward", backward(sum(z.require_grad())), x),
    KILN_CALL("backward", backward(x.require_grad(), z), x),
    KILN_CALL("normal", nn::init::normal(z, 0, 1), x),
};
#undef KILN_CALL
#undef KILN_CALL_OF

TEST(ComplexSweep, WhatNeedsRealNumbersSaysSo) {
  const AnyTensor z = complex_noise({2, 2, 3});
  for (const ComplexCall& row : refused_calls) {
    SCOPED_TRACE(row.name);
    EXPECT_ERROR(TypeError, std::string(row.name) + ": ", row.call(z, real(z)));
  }
  EXPECT_ERROR(TypeError, "imaginary", z.to_vector<double>());
  EXPECT_ERROR(TypeError, "imaginary", z.slice(0, 0, 0).item<bool>());
  EXPECT_ERROR(ValueError, "only with PadMode::constant",
               pad(z, {{.axis = 0, .before = 1, .after = 1}}, {.mode = PadMode::edge, .value = unit_i}));
}

/// Also checks that the dtype is of the static kind.
template <int Rank>
void expect_typed_complex(const Tensor<Rank, Complex>& z, const Zs& expected, Where where = Where::current()) {
  expect_type(z, DType::c64, z.shape(), where);
  expect_complex(z, expected, where);
}

TEST(ComplexSweep, NumbersAndFloatTensorsGoIntoComplexOnes) {
  const Tensor<1> x = {1, 2};
  const Tensor<1, Complex> z = {Z(0, 1), Z(3, -4)};
  const Tensor<1, Bool> first = {true, false};
  const Tensor<1, Int> last = {1};
  expect_typed_complex(x * unit_i, {{0, 1}, {0, 2}});
  expect_typed_complex(unit_i - x.to(DType::bf16), {{-1, 1}, {-2, 1}});
  expect_typed_complex(where(first, x, unit_i), {1, unit_i});
  expect_typed_complex(where(first, unit_i, 2), {unit_i, 2});
  expect_typed_complex(lerp(x, x * 3, unit_i), {{1, 2}, {2, 4}});
  expect_typed_complex(lerp(x, z, 1), {unit_i, {3, -4}});
  expect_typed_complex(full({2}, unit_i), {unit_i, unit_i});
  expect_typed_complex(scalar(unit_i), {unit_i});
  expect_typed_complex(full_like(z, 2) + ones_like(z) + zeros_like(z), {3, 3});
  expect_typed_complex(eye<Complex>(2), {1, 0, 0, 1});
  expect_typed_complex(one_hot<Complex>(last), {0, 1});
  expect_typed_complex(pad(z, {{.axis = 0, .before = 1, .after = 0}}, {.value = -unit_i}), {-unit_i, unit_i, {3, -4}});
  expect_typed_complex(mask_fill(z, first, Z(5, 6)), {{5, 6}, {3, -4}});
  expect_typed_complex(scatter(z, 0, last, x), {unit_i, 1});
  expect_typed_complex(index_add(z, 0, last, unit_i), {unit_i, {3, -3}});
  expect_typed_complex(slice_assign(z, {0}, x.slice(1)), {2, {3, -4}});
  expect_typed_complex(z.clone() *= x, {unit_i, {6, -8}});
  expect_typed_complex(dot(x, z), {{6, -7}});
  expect_typed_complex(dot(z, z), {{-8, -24}});
  expect_typed_complex(outer(x, z), {unit_i, {3, -4}, {0, 2}, {6, -8}});
  expect_typed_complex(einsum<"i, i ->">(x, z), {{6, -7}});
  expect_typed_complex(linear(x, z.unsqueeze(0), z.slice(Range{0, 1})), {{6, -6}});
  expect_typed_complex(linear(z, z.unsqueeze(0), x.slice(Range{1})), {{-6, -24}});
  expect_complex(linear(AnyTensor(x), x.unsqueeze(0), z.slice(Range{1})), {{8, -4}});
  expect_typed_complex(einsum<"i, i, i ->">(x, x, z), {{12, -15}});
  expect_typed_complex(data::collate(std::vector{z(0), z(1)}), {unit_i, {3, -4}});
  expect_complex(cat({AnyTensor(x), z}), {1, 2, unit_i, {3, -4}});
  expect_values(x == Z(1, 1), {0, 0});
  expect_values(is_close(x, Z(1, 1e-9)), {1, 0});
  expect_values(z != x * unit_i, {0, 1});
  expect_values(nonzero(z * first.to<Float>()), {0});
  EXPECT_TRUE(all(z).item<bool>() && !any(z * 0).item<bool>());

  std::complex<float> memory[] = {{1, 2}, {3, 4}};
  expect_typed_complex(from_span(memory, {2}), {{1, 2}, {3, 4}});
  borrow(memory, {2}).assign(z.to(Device::cpu()));
  EXPECT_EQ(memory[1], std::complex<float>(3, -4));
}

TEST(ComplexSweep, TensorsOfOneTypeDoNotGoToTheStandardsFunctions) {
  using namespace std;
  const Tensor<1> x = {1, 3};
  const Tensor<1> two = {2, 2};
  expect_typed_complex(polar(x, x * 0), {1, 3});
  expect_values(clamp(x, two, two), {2, 2});
  expect_values(clamp(x, {}, two), {1, 2});
  expect_values(clamp(x, two, {}), {2, 3});
}

}  // namespace
}  // namespace kiln::test
