// Operands of two dtypes, which a table's line does not mix.
#include <gtest/gtest.h>

#include "differential/compare.h"
#include "differential/samples.h"
#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/interop/aten.h"
#include "support/data.h"

namespace kiln::differential {
namespace {

template <Kind K>
void expect_promotion_as_in_aten(DType first, DType second, std::int64_t length) {
  SCOPED_TRACE(to_string(first) + " with " + to_string(second));
  const at::Tensor whole = at::arange(length, at::kLong) * 37 % 256 - 128;
  const at::Tensor source = K == Float ? whole / 7 : whole;
  const at::Tensor x = source.to(detail::aten_dtype(first));
  const at::Tensor y = source.flip(0).to(detail::aten_dtype(second));
  const auto a = kiln_copy(x, first).as<1, K>();
  const auto b = kiln_copy(y, second).as<1, K>();
  const auto ours = results_of<AnyTensor>(a + b, a * b, maximum(a, b), a < b, where(a >= b, b, a));
  const auto theirs = results_of<at::Tensor>(x + y, x * y, at::maximum(x, y), x < y, at::where(x >= y, y, x));
  for (std::size_t k = 0; k < ours.size(); ++k) {
    const DType dtype = detail::dtype_from_aten(theirs[k].scalar_type());
    EXPECT_EQ(difference(ours[k], {.elements = theirs[k], .dtype = dtype, .tolerance = 0}), "") << "result " << k;
  }
}

TEST(Promotion, FollowsLibtorchForEveryPairThatItTakes) {
  constexpr std::array integers = {DType::i64, DType::i32, DType::i16, DType::i8, DType::u8};
  for (const std::int64_t length : {std::int64_t{23}, test::deferred_length}) {
    for (const DType first : test::float_dtypes) {
      for (const DType second : test::float_dtypes) expect_promotion_as_in_aten<Float>(first, second, length);
    }
    for (const DType first : integers) {
      for (const DType second : integers) expect_promotion_as_in_aten<Int>(first, second, length);
    }
  }
}

}  // namespace
}  // namespace kiln::differential
