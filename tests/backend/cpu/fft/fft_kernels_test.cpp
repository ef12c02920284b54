// The kernels of the Fourier transform, against the defining sum in long double.
#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/process.h"

namespace kiln::test {
namespace {

enum class Dft : std::uint8_t { fft, ifft, rfft, irfft };
constexpr Dft all_dfts[] = {Dft::fft, Dft::ifft, Dft::rfft, Dft::irfft};

/// Both `x` and the result have a last axis for the parts of their numbers, of which a real one has only one.
AnyTensor dft_of_parts(Dft kind, const AnyTensor& x, std::int64_t size, std::int64_t axis) {
  const fft::Options options = {.size = size, .axis = axis, .norm = fft::Norm::ortho};
  if (kind == Dft::rfft) return as_real(fft::rfft(x.squeeze(-1), options));
  if (kind == Dft::irfft) return fft::irfft(as_complex(x), options).unsqueeze(-1);
  return as_real(kind == Dft::fft ? fft::fft(as_complex(x), options) : fft::ifft(as_complex(x), options));
}

Shape dft_input_shape(Dft kind, std::int64_t size) {
  return {kind == Dft::irfft ? size / 2 + 1 : size, kind == Dft::rfft ? 1 : 2};
}

/// A random line, and terms of its transform: all of a short one, and else both ends and some between.
class PlainDft {
 public:
  PlainDft(Dft kind, std::int64_t size)
      : shape(dft_input_shape(kind, size)), input(uniform(element_count(shape), static_cast<std::uint64_t>(size))) {
    if (kind == Dft::rfft || kind == Dft::irfft) energy_ratio_ = kind == Dft::rfft ? 0.5 : 2;
    const long double turn = (kind == Dft::fft || kind == Dft::rfft ? -2 : 2) * std::numbers::pi_v<long double>;
    std::vector<long double> roots;
    for (std::int64_t j = 0; j < size; ++j) {
      roots.insert(roots.end(), {std::cos(turn * j / size), std::sin(turn * j / size)});
    }
    const std::int64_t count = kind == Dft::rfft ? size / 2 + 1 : size;
    const std::int64_t step = size <= 256 ? 1 : count / 23;
    for (std::int64_t k = 0; k < count - 1; k += step) add_term(kind, size, k, roots.data());
    add_term(kind, size, count - 1, roots.data());
  }

  /// The norm of the error as a share of that of the terms. A few terms would give a poor estimate of the latter, so
  /// then it comes from the input, whose energy the transform keeps.
  double error_of(const AnyTensor& result) const {
    const Values actual = result.to_vector<double>();
    long double errors = 0;
    long double squares = 0;
    for (const auto& [place, exact] : terms_) {
      const long double error = actual.at(static_cast<std::size_t>(place)) - exact;
      errors += error * error;
      squares += exact * exact;
    }
    if (terms_.size() < actual.size()) {
      squares = std::inner_product(input.begin(), input.end(), input.begin(), 0.0L) * terms_.size() / actual.size();
      squares *= energy_ratio_;
    }
    return static_cast<double>(std::sqrt(errors / squares));
  }

  Shape shape;
  Values input;

 private:
  void add_term(Dft kind, std::int64_t size, std::int64_t k, const long double* roots) {
    long double re = 0;
    long double im = 0;
    const double* x = input.data();
    for (std::int64_t j = 0, length = shape[0], parts = shape[1]; j < length; ++j, x += parts) {
      const bool is_edge = j == 0 || 2 * j == size;
      const double weight = kind == Dft::irfft && !is_edge ? 2 : 1;
      const double imaginary = kind == Dft::rfft || (kind == Dft::irfft && is_edge) ? 0 : x[1];
      const long double* root = roots + 2 * (j * k % size);
      re += weight * (x[0] * root[0] - imaginary * root[1]);
      im += weight * (x[0] * root[1] + imaginary * root[0]);
    }
    const long double divisor = std::sqrt(static_cast<long double>(size));
    terms_.emplace_back(kind == Dft::irfft ? k : 2 * k, re / divisor);
    if (kind != Dft::irfft) terms_.emplace_back(2 * k + 1, im / divisor);
  }

  std::vector<std::pair<std::int64_t, long double>> terms_;
  /// Half a spectrum has half the energy.
  double energy_ratio_ = 1;
};

/// The lines of a batch differ by powers of two, and so their transforms must, to the bit.
void expect_batch_matches(const PlainDft& plain, Dft kind, std::int64_t size, DType dtype, std::int64_t outer,
                          std::int64_t inner) {
  Values powers = sequence(outer * inner);
  for (double& power : powers) power = std::exp2(power);
  const AnyTensor scales = floats(powers, {outer, 1, inner, 1}, dtype);
  const AnyTensor batch = floats(plain.input, plain.shape, dtype).unsqueeze(1) * scales;
  const AnyTensor results = dft_of_parts(kind, batch, size, 1) / scales;
  const AnyTensor first = results.narrow(0, 0, 1).narrow(2, 0, 1);
  const double bound = (1.5 + std::log2(size) / 8) * (dtype == DType::f32 ? f32_epsilon : f64_epsilon);
  const double error = plain.error_of(first);
  EXPECT_TRUE(error <= bound && all(results == first))
      << "transform " << static_cast<int>(kind) << " of " << batch.shape() << " in " << to_string(dtype) << " has "
      << error / bound << " of the allowed error";
}

/// `batches` gives the sizes of the axes before and after the lines.
void expect_plain_dft(const Values& sizes, const std::vector<std::pair<int, int>>& batches) {
  for (const double each : sizes) {
    const auto size = static_cast<std::int64_t>(each);
    for (const Dft kind : all_dfts) {
      const PlainDft plain(kind, size);
      on_every_target([&] {
        for (const DType dtype : {DType::f32, DType::f64}) {
          for (const auto& [outer, inner] : batches) expect_batch_matches(plain, kind, size, dtype, outer, inner);
        }
      });
    }
  }
}

TEST(FftKernels, EveryLengthUpTo80) { expect_plain_dft(sequence(80, 1), {{17, 1}, {2, 3}, {1, 37}}); }

TEST(FftKernels, EveryLengthUpTo130) { expect_plain_dft(sequence(50, 81), {{3, 1}, {1, 9}}); }

TEST(FftKernels, MediumLengths) {
  expect_plain_dft({202, 256, 400, 512, 582, 1000, 1009, 1024, 1030, 2018, 2187}, {{2, 1}, {2, 2}, {1, 11}});
}

TEST(FftKernels, LongRows) { expect_plain_dft({4096, 97 * 97, 16'411, 44'100}, {{1, 1}}); }

// Their matrices have an odd and an even number of panels, of which the last may be nearly empty.
TEST(FftKernels, LongOddRows) { expect_plain_dft({1089, 3 * 7 * 7 * 7, 33 * 49, 63 * 65, 19'683}, {{1, 1}}); }

TEST(FftKernels, LongRowsComeBack) {
  for (const std::int64_t size : {1 << 18, 65'537}) {
    const AnyTensor x = floats(uniform(size, 1));
    const AnyTensor error = fft::irfft(fft::rfft(x), {.size = size}) - x;
    EXPECT_LE((norm(error) / norm(x)).item<double>(), 4 * f32_epsilon);
  }
}

TEST(FftKernels, ARowHasTheSameBitsOnAnyThreadsAndBesideAnyRows) {
  for (const std::int64_t size : {45, 400, 1009, 4096, 16'411, 19'683, 40'000}) {
    for (const Dft kind : all_dfts) {
      const Shape shape = dft_input_shape(kind, size);
      const AnyTensor row = floats(uniform(element_count(shape), 2), shape);
      const AnyTensor alone = [&] {
        const ThreadCount one(1);
        return dft_of_parts(kind, row, size, 0);
      }();
      const ThreadCount three(3);
      const AnyTensor batch = row * floats({not_a_number, 1, inf, 1e37}, {-1, 1, 1});
      expect_identical(dft_of_parts(kind, batch, size, 1).slice(1), alone);
    }
  }
}

TEST(FftKernels, ThreadsShareAndReplacePlans) {
  in_parallel(3, [](int thread) {
    for (std::int64_t size = 100 + thread; size < 150; ++size) {
      const AnyTensor impulse = eye(1, size);
      EXPECT_LE(max(abs(fft::rfft(impulse) - 1)).item<double>(), 8 * f32_epsilon);
    }
  });
}

TEST(FftKernels, AForkedChildKeepsPlansAndMakesNewOnes) {
  if (KILN_TEST_EMULATED) GTEST_SKIP() << "qemu 7.2 aborts when the child of a process with threads starts one";
  const auto impulse_is_flat = [](std::int64_t size) {
    return max(abs(fft::rfft(eye(1, size, {.device = Device::cpu()})) - 1)).item<double>() <= 8 * f32_epsilon;
  };
  const ThreadCount two(2);
  ASSERT_TRUE(impulse_is_flat(65'536));
  EXPECT_TRUE(succeeds_in_a_child([&] { return impulse_is_flat(65'536) && impulse_is_flat(60'000); }));
}

}  // namespace
}  // namespace kiln::test
