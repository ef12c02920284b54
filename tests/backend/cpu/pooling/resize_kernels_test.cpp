// The kernels of resizing against their reference implementation, over random sizes, modes and layouts.
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "backend/cpu/exact_data.h"
#include "core/context.h"
#include "kiln/arithmetic.h"
#include "kiln/joining.h"
#include "kiln/reduction.h"
#include "kiln/vision.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

AnyTensor random_pixels(const Shape& shape, DType dtype, unsigned seed) {
  return AnyTensor(floats(whole_numbers(element_count(shape), seed, 0, 255), shape)).to(dtype).eval();
}

AnyTensor random_images(Choices& pick, DType dtype, unsigned seed) {
  const Shape shape = {pick({1, 2}), pick({1, 2, 3, 3, 4, 5}), pick({1, 5, 12, 23}), pick({1, 3, 17, 40, 131})};
  return random_pixels(shape, dtype, seed);
}

AnyTensor channels_last(const AnyTensor& x) {
  return x.permute({0, 2, 3, 1}).contiguous().eval().permute({0, 3, 1, 2});
}

/// Views with the elements of `x`: row-major, channels last, a crop of that, upside down, and mirrored.
std::vector<AnyTensor> in_each_layout(const AnyTensor& x) {
  const AnyTensor wider = channels_last(cat({x, x}, 3)).narrow(3, x.dim(3), x.dim(3));
  return {x, channels_last(x), wider, x.flip(2).contiguous().eval().flip(2), x.flip(3).contiguous().eval().flip(3)};
}

AnyTensor by_reference(const AnyTensor& x, const InterpolateOptions<2>& options) {
  const detail::ReferenceOnly reference_only;
  return interpolate(x, options).eval();
}

/// Expects the same bits in every layout and on any number of threads, and returns them.
AnyTensor resized_in_each_layout(const AnyTensor& x, const InterpolateOptions<2>& options) {
  AnyTensor result = interpolate(x, options);
  const ThreadCount threads(3);
  for (const AnyTensor& view : in_each_layout(x)) expect_identical(interpolate(view, options), result);
  return result;
}

TEST(ResizeKernels, CopyTheNearestPixels) {
  constexpr DType dtypes[] = {DType::u8, DType::u8, DType::bf16, DType::f32, DType::i64};
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Choices pick(seed);
    const AnyTensor x = random_images(pick, dtypes[seed % 5], seed);
    const InterpolateOptions<2> options = {.size = {pick({1, 12, 17, 35}), pick({2, 16, 17, 40, 67})},
                                           .mode = seed % 2 ? Interpolation::nearest : Interpolation::nearest_exact};
    const AnyTensor expected = by_reference(x, options);
    on_every_target([&] { expect_identical(resized_in_each_layout(x, options), expected); });
  }
}

TEST(ResizeKernels, SumInF32AndRoundOnce) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Choices pick(seed);
    const AnyTensor x = random_images(pick, DType::u8, seed);
    const InterpolateOptions<2> options = {.size = {pick({1, 5, 12, 19}), pick({1, 6, 17, 40, 67})},
                                           .mode = pick({0, 1}) ? Interpolation::linear : Interpolation::cubic,
                                           .align_corners = pick({0, 0, 1}) == 1,
                                           .antialias = pick({0, 1}) == 1};
    const AnyTensor exact = by_reference(x.to(DType::f64), options);
    // It allows 16 roundings of terms whose magnitudes add up to twice the largest pixel.
    constexpr double error = 16 * 0x1p-24 * 2 * 255;
    on_every_target([&] {
      const AnyTensor sums = resized_in_each_layout(x.to(DType::f32).eval(), options);
      EXPECT_LE(max(abs(sums.to(DType::f64) - exact)).item<double>(), error);
      const AnyTensor bytes = resized_in_each_layout(x, options);
      EXPECT_EQ(bytes.dtype(), DType::u8);
      EXPECT_LE(max(abs(bytes.to(DType::f64) - minimum(maximum(exact, 0), 255))).item<double>(), 0.5 + error);
    });
  }
}

// The weights of a factor of 2 are short binary fractions, so the sums are exact, and many are ties.
TEST(ResizeKernels, RoundTiesAndDifferentiateAsTheReferenceDoes) {
  for (const SpatialFactors<2>& factors : {SpatialFactors<2>(2), {0.5, 2}, {2, 0.5}, {1, 2}, {0.5, 1}}) {
    const InterpolateOptions<2> options = {.scale_factor = factors, .mode = Interpolation::linear};
    const AnyTensor x = random_pixels({1, 3, 40, 70}, DType::u8, 1);
    const AnyTensor expected = by_reference(x, options);
    on_every_target([&] { expect_identical(resized_in_each_layout(x, options), expected); });
    expect_same_as_reference([&](const TestInputs& in) { return interpolate(in[0], options); }, {{2, 3, 6, 10}});
  }
}

TEST(ResizeKernels, IgnorePixelsOfWeightZero) {
  const AnyTensor x = floats(repeated({not_a_number, 5, -inf, 1e30, 2}, 3 * 4 * 2), {1, 3, 4, 10});
  for (const Interpolation mode : {Interpolation::linear, Interpolation::cubic}) {
    on_every_target([&] {
      const AnyTensor resized = resized_in_each_layout(x, {.size = {10, 28}, .mode = mode, .align_corners = true});
      expect_identical(resized.slice(Range{}, Range{}, Range{.step = 3}, Range{.step = 3}), x);
    });
  }
}

TEST(ResizeKernels, DoNotCopyAPhoto) {
  if (!on_cpu()) GTEST_SKIP();
  const AnyTensor photo = channels_last(random_pixels({1, 3, 100, 400}, DType::u8, 1));
  for (const Interpolation mode : {Interpolation::nearest, Interpolation::linear, Interpolation::cubic}) {
    const Meter meter;
    interpolate(photo, {.size = 4, .mode = mode, .antialias = mode == Interpolation::cubic}).eval();
    // The kernel itself counts the photo once.
    EXPECT_LT(meter.elements(), 2 * photo.size());
  }
}

}  // namespace
}  // namespace kiln::test
