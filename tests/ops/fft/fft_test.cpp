// The interface of the Fourier transforms, their gradients, the short-time transform and the windows.
#include <gtest/gtest.h>

#include <cmath>
#include <type_traits>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

Tensor<dynamic> random_signal(const Shape& shape, std::uint64_t seed = 1) {
  return floats(uniform(element_count(shape), seed), shape, DType::f64);
}

/// For f64 results of the order of 1 to 10.
void expect_same_signal(const AnyTensor& x, const AnyTensor& expected, Where where = Where::current()) {
  expect_type(x, expected.dtype(), expected.shape(), where);
  expect_within(max(abs(x - expected)), {0}, {64 * f64_epsilon}, where);
}

TEST(Fft, KnownValuesAndNorms) {
  const Tensor<1> x = {1, 2, 3, 4};
  static_assert(std::is_same_v<decltype(fft::rfft(x)), Tensor<1, Complex>>);
  static_assert(std::is_same_v<decltype(fft::irfft(fft::rfft(x))), Tensor<1>>);
  static_assert(std::is_same_v<decltype(fft::fftn(AnyTensor(x))), AnyTensor>);
  expect_values(as_real(fft::fft(x)), {10, 0, -2, 2, -2, 0, -2, -2});
  expect_values(as_real(fft::ifft(x)), {2.5, 0, -0.5, -0.5, -0.5, 0, -0.5, 0.5});
  expect_values(as_real(fft::rfft(x, {.norm = fft::Norm::ortho})), {5, 0, -1, 1, -1, 0});
  expect_values(as_real(fft::rfft(x, {.norm = fft::Norm::forward})), {2.5, 0, -0.5, 0.5, -0.5, 0});
  expect_values(as_real(fft::ihfft(x)), {2.5, 0, -0.5, -0.5, -0.5, 0});
  expect_values(fft::hfft(fft::ihfft(x)), {1, 2, 3, 4});
  expect_values(fft::irfft(fft::rfft(x), {.norm = fft::Norm::forward}), {4, 8, 12, 16});
  expect_values(as_real(fft::rfft(x, {.size = 2})), {3, 0, -1, 0});
  expect_values(as_real(fft::rfft(x.narrow(0, 0, 2), {.size = 4})), {3, 0, 1, -2, -1, 0});
}

TEST(Fft, IrfftIgnoresTheImaginaryPartsOfItsEdges) {
  for (const std::int64_t size : {6, 7, 1009, 2048, 2187}) {
    const Tensor<dynamic> parts = random_signal({size / 2 + 1, 2});
    const AnyTensor expected = fft::irfft(as_complex(parts), {.size = size});
    parts(0, 1) = not_a_number;
    if (size % 2 == 0) parts(-1, 1) = inf;
    expect_identical(fft::irfft(as_complex(parts), {.size = size}), expected);
  }
}

TEST(Fft, SeveralAxes) {
  const Tensor<dynamic> x = random_signal({3, 4, 5});
  expect_same_signal(fft::fft2(x), fft::fft(fft::fft(x), {.axis = 1}));
  expect_same_signal(fft::fftn(x), fft::fft(fft::fft2(x), {.axis = 0}));
  expect_same_signal(fft::rfft2(x, {.axes = {2, 0}}), fft::fft2(x, {.axes = {0, 2}}).narrow(0, 0, 2));
  expect_type(fft::rfftn(x, {.sizes = {-1, 8}}), DType::c128, {3, 4, 5});
  expect_same_signal(real(fft::ifftn(fft::fftn(x))), x);
  expect_same_signal(fft::irfftn(fft::rfftn(x), {.sizes = x.shape()}), x);
  expect_same_signal(fft::hfft2(fft::ihfft2(x), {.sizes = {4, 5}}), x);
}

TEST(Fft, DtypesStridesAndEdgeShapes) {
  const Tensor<dynamic> x = counting({6, 4});
  for (const DType dtype : {DType::f16, DType::bf16}) {
    expect_identical(as_real(fft::rfft(x.to(dtype))), as_real(fft::rfft(x)));
  }
  const Tensor<dynamic, Complex> z = fft::fft(x);
  const auto view = z.transpose().flip(1).slice(Range{.step = 2});
  expect_identical(as_real(fft::ifft(view)), as_real(fft::ifft(view.clone())));
  expect_identical(as_real(fft::ifft(z.slice(2))), as_real(fft::ifft(z).slice(2)));
  expect_values(real(fft::rfft(ones({1}).expand({4}))), {4, 0, 0});
  expect_type(fft::rfft(zeros({0, 8})), DType::c64, {0, 5});
  expect_type(fft::irfft(zeros<Complex>({5, 0}), {.axis = 0}), DType::f32, {8, 0});
  expect_all(abs(fft::fft(zeros({2, 0}), {.size = 3})), 0);
  const Tensor<dynamic> deep = random_signal({2, 1, 3, 1, 2, 2, 1, 4});
  expect_same_signal(fft::irfftn(fft::rfftn(deep)), deep);
}

TEST(Fft, BadArguments) {
  const AnyTensor x = zeros({2, 4});
  EXPECT_ERROR(IndexError, "fft", fft::fft(x, {.axis = 2}));
  EXPECT_ERROR(ValueError, "rfft: size 0", fft::rfft(x, {.size = 0}));
  EXPECT_ERROR(ShapeError, "at least one entry", fft::fft(zeros({2, 0})));
  EXPECT_ERROR(ShapeError, "at least two entries", fft::irfft(zeros<Complex>({1})));
  EXPECT_ERROR(ShapeError, "at least one axis", fft::fftn(AnyTensor(scalar(1.0))));
  EXPECT_ERROR(ShapeError, "needs 2 axes", fft::fft2(zeros({4})));
  EXPECT_ERROR(ShapeError, "fft", fft::fft(x, {.size = std::int64_t{1} << 62}));
  EXPECT_ERROR(ValueError, "there must be 2", fft::fft2(x, {.axes = {0}}));
  EXPECT_ERROR(ValueError, "one for each", fft::fftn(x, {.sizes = {2}, .axes = {0, 1}}));
  EXPECT_ERROR(ValueError, "fftn", fft::fftn(x, {.axes = {1, -1}}));
  EXPECT_ERROR(TypeError, "rfft", fft::rfft(fft::fft(x)));
  EXPECT_ERROR(TypeError, "fft", fft::fft(x.to(DType::i64)));
}

TEST(Fft, GradientsOfTwoOrders) {
  for (const std::int64_t size : {1, 2, 4, 5, 8, 9}) {
    const auto all_transforms = [size](const Tensor<dynamic>& x) {
      const Tensor<dynamic, Complex> z = as_complex(x);
      const fft::Options options = {.size = size, .norm = size % 2 == 0 ? fft::Norm::backward : fft::Norm::ortho};
      const Tensor<1> parts =
          cat({as_real(fft::fft(z, options)).flatten(), as_real(fft::ifft(z, options)).flatten(),
               as_real(fft::rfft(real(z), options)).flatten(), as_real(fft::ihfft(imag(z), options)).flatten(),
               fft::irfft(z, options).flatten(), fft::hfft(z, options).flatten()});
      return sum(sin(parts + arange(parts.size()).to<Float>(DType::f64)));
    };
    check_gradients(all_transforms, random_signal({4, 2}), {.order = 2});
  }
}

// A transform is linear, so the product of its gradient with the input equals that of the seed with the result.
TEST(Fft, GradientsOfLongRowsAreAdjoints) {
  for (const std::int64_t size : {1009, 1024, 2018, 2187}) {
    const auto expect_adjoint = [](const AnyTensor& x, const AnyTensor& y) {
      const AnyTensor seed = random_signal(y.shape(), 2);
      expect_near(sum(backward(y, seed)[x] * x), {sum(seed * y).item<double>()}, 1e-11);
    };
    const AnyTensor x = random_signal({size}).require_grad();
    expect_adjoint(x, as_real(fft::rfft(x)));
    const AnyTensor half = random_signal({size / 2 + 1, 2}).require_grad();
    expect_adjoint(half, fft::irfft(as_complex(half), {.size = size}));
  }
}

TEST(Fft, FrequenciesAndShifts) {
  expect_values(fft::fftfreq(4), {0, 0.25, -0.5, -0.25});
  expect_values(fft::fftfreq(5, 0.2), {0, 1, 2, -2, -1});
  expect_values(fft::rfftfreq(4, 0.125), {0, 2, 4});
  expect_values(fft::fftshift(fft::fftfreq(5, 0.2)), {-2, -1, 0, 1, 2});
  expect_values(fft::ifftshift(arange(5)), {2, 3, 4, 0, 1});
  expect_values(fft::fftshift(counting({2, 3})), {5, 3, 4, 2, 0, 1});
  expect_values(imag(fft::fftshift(make_complex(0, counting({2, 3})), {-1})), {2, 0, 1, 5, 3, 4});
  EXPECT_ERROR(ValueError, "fftfreq: size 0", fft::fftfreq(0));
  EXPECT_ERROR(ValueError, "spacing 0", fft::rfftfreq(4, 0));
}

TEST(Fft, Windows) {
  expect_values(fft::hann_window(4), {0, 0.5, 1, 0.5});
  expect_values(fft::hamming_window(5, {.periodic = false}), {0.08F, 0.54F, 1, 0.54F, 0.08F});
  expect_values(fft::blackman_window(4), {0, 0.34F, 1, 0.34F});
  expect_values(fft::bartlett_window(5, {.periodic = false}), {0, 0.5, 1, 0.5, 0});
  // The first weight is 1 / I0(beta).
  expect_near(fft::kaiser_window(2, 1, {.dtype = DType::f64}), {1 / 1.2660658777520084, 1}, 4 * f64_epsilon);
  expect_near(fft::kaiser_window(2, 30, {.dtype = DType::f64}), {1 / 781672297823.9775, 1}, 8 * f64_epsilon);
  expect_values(fft::kaiser_window(4, 1e300), {0, 0, 1, 0});
  expect_values(fft::hann_window(1), {1});
  expect_type(fft::hann_window(0, {.dtype = DType::bf16}), DType::bf16, {0});
  EXPECT_ERROR(ShapeError, "hann_window", fft::hann_window(-1));
  EXPECT_ERROR(TypeError, "hann_window", fft::hann_window(4, {.dtype = DType::i32}));
  EXPECT_ERROR(ValueError, "beta", fft::kaiser_window(4, not_a_number));
}

TEST(Stft, EachColumnIsTheSpectrumOfAFrame) {
  const Tensor<dynamic> x = random_signal({2, 3, 40});
  const Tensor<1> window = fft::hann_window(8, {.dtype = DType::f64});
  const auto spectra = fft::stft(x, 8, {.hop = 3, .window = window});
  expect_type(spectra, DType::c128, {2, 3, 5, 14});
  EXPECT_TRUE(spectra.is_contiguous());
  expect_same_signal(spectra.narrow(-1, 5, 1).squeeze(-1), fft::rfft(x.narrow(-1, 11, 8) * window));
  expect_type(fft::stft(x, 8, {.center = false, .onesided = false}), DType::c128, {2, 3, 8, 17});
  expect_type(fft::stft(zeros({0, 16}, {.dtype = DType::f16}), 8), DType::c64, {0, 5, 9});
}

TEST(Stft, IstftGivesTheSignalBack) {
  const Tensor<dynamic> x = random_signal({2, 41});
  const Tensor<dynamic, Complex> z = make_complex(x, x.flip(1));
  const Tensor<1> window = fft::hamming_window(7, {.dtype = DType::f64});
  for (const std::int64_t size : {7, 10}) {
    const fft::StftOptions there = {.hop = 3, .window = window, .normalized = true};
    const fft::IstftOptions back = {.hop = 3, .window = window, .normalized = true, .length = 41};
    expect_same_signal(fft::istft(fft::stft(x, size, there), size, back), x);
    expect_same_signal(fft::istft<Complex>(fft::stft(z, size, there), size, back), z);
  }
  expect_same_signal(fft::istft(fft::stft(x, 8), 8), x.narrow(1, 0, 40));
  expect_all(fft::istft(fft::stft(x, 8), 8, {.length = 50}).narrow(1, 44, 6), 0);
  expect_type(fft::istft(zeros<Complex>({0, 5, 3}), 8), DType::f32, {0, 4});
}

TEST(Stft, AnF32WindowCostsAnF64SignalNoDigits) {
  const Tensor<dynamic> x = random_signal({40});
  const Tensor<1> window = fft::hann_window(10);
  expect_same_signal(fft::istft(fft::stft(x, 10, {.window = window}), 10, {.window = window}), x);
}

TEST(Stft, GradientsReachTheSignalAndTheWindow) {
  const auto filtered = [](const Tensor<dynamic>& x, const Tensor<dynamic>& window) {
    const auto spectra = fft::stft(x, 4, {.hop = 2, .window = window});
    return fft::istft(spectra * spectra, 4, {.hop = 2, .window = window});
  };
  check_gradients(filtered, std::tuple(random_signal({7}), random_signal({4}) + 2), {.order = 2});
}

TEST(Stft, BadArguments) {
  const Tensor<1> x = zeros({32});
  const Tensor<2, Complex> spectra = fft::stft(x, 8);
  EXPECT_ERROR(ValueError, "stft: size 0", fft::stft(x, 0));
  EXPECT_ERROR(ValueError, "stft: hop 0", fft::stft(x, 8, {.hop = 0}));
  EXPECT_ERROR(ShapeError, "shorter than a frame", fft::stft(x, 33, {.center = false}));
  EXPECT_ERROR(ShapeError, "to be reflected", fft::stft(x, 64));
  EXPECT_ERROR(ShapeError, "window [9]", fft::stft(x, 8, {.window = ones({9})}));
  EXPECT_ERROR(TypeError, "window", fft::stft(x, 8, {.window = arange(8)}));
  EXPECT_ERROR(ValueError, "one-sided", fft::stft(x.to<Complex>(), 8, {.onesided = true}));
  EXPECT_ERROR(ValueError, "one-sided", fft::istft<Complex>(spectra, 8));
  EXPECT_ERROR(ShapeError, "6 frequencies", fft::istft(spectra, 10));
  EXPECT_ERROR(ValueError, "length -1", fft::istft(spectra, 8, {.length = -1}));
  EXPECT_ERROR(ValueError, "at sample 0", fft::istft(spectra, 8, {.window = fft::hann_window(8), .center = false}));
  EXPECT_ERROR(ValueError, "at sample 4", fft::istft(spectra, 8, {.hop = 9}));
}

}  // namespace
}  // namespace kiln::test
