// Complex tensors as pending pairs: their passes, their memory, and the copies that take them whole.
#include "ops/complex/complex_values.h"

namespace kiln::test {
namespace {

TEST(ComplexFusion, AChainIsOnePassForBothParts) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU has a kernel for each part";
  const AnyTensor z = complex_noise({5001}, 1, DType::c64).eval();
  const AnyTensor c = complex_noise({5001}, 2, DType::c64).eval();
  const Meter meter;
  const AnyTensor result = ((z * z + c) * conj(z)).eval();
  EXPECT_EQ(meter.kernels(), 1);
  const AnyTensor few = z.slice(Range{4000});
  expect_identical(result.slice(Range{4000}), (few * few + c.slice(Range{4000})) * conj(few));
}

TEST(ComplexFusion, PartsMayBeLoadsConstantsOrStepsOfEachOther) {
  const AnyTensor x = real(complex_noise({70, 2001})).eval();
  const AnyTensor y = exp(x - mean(x, 1, keepdim));
  for (const auto mode : {detail::cpu::jit::Mode::off, detail::cpu::jit::Mode::always}) {
    const CompilerMode compiler(mode);
    const ThreadCount threads(3);
    for (const auto& [re, im] :
         {std::pair(x, x), std::pair(x, zeros_like(x)), std::pair(y, y * 2), std::pair(y * 2, y)}) {
      const AnyTensor z = make_complex(re, im).eval();
      expect_identical(real(z), re);
      expect_identical(imag(z), im);
    }
  }
}

TEST(ComplexFusion, LongLoopsRunInConstantMemory) {
  for (const std::int64_t size : {3, 3000}) {
    const AnyTensor c = (complex_noise({size}, 1, DType::c64) * 0.05).eval();
    AnyTensor z = c.clone();
    const Meter meter;
    for (int step = 0; step < 1000; ++step) {
      z = z * z + c;
      if (step % 3 == 0) z *= Z(0.6, 0.8);
      ASSERT_LT(meter.live_bytes(), 8 * c.byte_size() + 100'000);
    }
    EXPECT_TRUE(all(abs(z) < 1).item<bool>());
  }
}

TEST(ComplexFusion, ThreadsReadOnePendingPair) {
  const AnyTensor z = complex_noise({4000}).eval();
  const AnyTensor expected = (exp(z) * z).eval();
  for (int trial = 0; trial < 10; ++trial) {
    const AnyTensor pending = exp(z) * z;
    in_parallel(
        4, [&](int thread) { expect_identical(thread % 2 == 0 ? pending.eval() : conj(conj(pending)), expected); });
  }
}

TEST(ComplexFusion, CopiesAndWritesTakeAnyLayout) {
  for (const DType dtype : {DType::c64, DType::c128}) {
    const AnyTensor z = complex_noise({90, 70}, 1, dtype).eval();
    const AnyTensor copy = z.transpose().flip(1).clone();
    expect_identical(copy, make_complex(real(z).transpose().flip(1), imag(z).transpose().flip(1)));

    const AnyTensor before = z.clone();
    const AnyTensor pending = z * 2;
    z.slice(Range{1}).assign(z.slice(Range{0, -1}));
    z.slice(0, Range{.step = 2}).fill(Z(1, 2));
    expect_identical(z.slice(Range{1}), before.slice(Range{0, -1}));
    expect_complex(z.slice(0, Range{0, 2}), {{1, 2}, before.slice(0, 1).item<Z>()});
    expect_identical(pending, before * 2);
  }
  alignas(8) float parts[] = {0, 1, 2, 3, 4};
  expect_complex(borrow(reinterpret_cast<std::complex<float>*>(parts + 1), {2}).flip(0).clone(), {{3, 4}, {1, 2}});
}

TEST(ComplexFusion, AnEmptyTensorMayHaveAnAxisOfAnySize) {
  const AnyTensor z = zeros<Complex>({0, INT64_MAX});
  expect_type(imag(z * z), DType::f32, z.shape());
  EXPECT_ERROR(ShapeError, "as_real: [0, 9223372036854775807, 2]: the number of elements overflows", as_real(z));
}

TEST(ComplexFusion, ACheckpointReadsTheSameWhetherOrNotAPairHasRun) {
  const AnyTensor z = complex_noise({3000}).require_grad();
  const AnyTensor captured = complex_noise({3000}, 2) * Z(0, 1);
  const auto function = [&](const AnyTensor& a) { return abs(a * captured.flip(0).clone() + captured); };
  const AnyTensor gradient = backward(sum(checkpoint(function, z)))[z];
  expect_identical(gradient, backward(sum(function(z)))[z]);
}

}  // namespace
}  // namespace kiln::test
