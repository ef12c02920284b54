// Each spelling that docs/translation.md gives for a function of the array API standard.
// The other tests of these functions are thorough, and this one only shows that each means what the standard does.
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <utility>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(ArrayApi, ElementwiseFunctionsWithTheSameName) {
  const auto x = floats({0.5}, {1}, DType::f64);
  const auto y = floats({-2}, {1}, DType::f64);
  const std::pair<AnyTensor, double> results[] = {{abs(y), 2},
                                                  {acos(x), std::acos(0.5)},
                                                  {acosh(-y), std::acosh(2.0)},
                                                  {asin(x), std::asin(0.5)},
                                                  {asinh(x), std::asinh(0.5)},
                                                  {atan(x), std::atan(0.5)},
                                                  {atan2(x, y), std::atan2(0.5, -2.0)},
                                                  {atanh(x), std::atanh(0.5)},
                                                  {ceil(x), 1},
                                                  {conj(x), 0.5},
                                                  {copysign(x, y), -0.5},
                                                  {cos(x), std::cos(0.5)},
                                                  {cosh(x), std::cosh(0.5)},
                                                  {equal(x, y), 0},
                                                  {exp(x), std::exp(0.5)},
                                                  {expm1(x), std::expm1(0.5)},
                                                  {floor(x), 0},
                                                  {floor_divide(x, y), -1},
                                                  {greater(x, y), 1},
                                                  {greater_equal(x, x), 1},
                                                  {hypot(x, y), std::hypot(0.5, 2.0)},
                                                  {imag(make_complex(x, y)), -2},
                                                  {log(x), std::log(0.5)},
                                                  {log1p(x), std::log1p(0.5)},
                                                  {log2(x), -1},
                                                  {log10(x), std::log10(0.5)},
                                                  {logaddexp(x, x), 0.5 - std::log(0.5)},
                                                  {maximum(x, y), 0.5},
                                                  {minimum(x, y), -2},
                                                  {nextafter(x, y) - x, -0x1p-54},
                                                  {not_equal(x, y), 1},
                                                  {pow(x, y), 4},
                                                  {real(make_complex(x, y)), 0.5},
                                                  {reciprocal(x), 2},
                                                  {round(x), 0},
                                                  {sign(y), -1},
                                                  {signbit(y), 1},
                                                  {sin(x), std::sin(0.5)},
                                                  {sinh(x), std::sinh(0.5)},
                                                  {sqrt(x), std::sqrt(0.5)},
                                                  {square(y), 4},
                                                  {tan(x), std::tan(0.5)},
                                                  {tanh(x), std::tanh(0.5)},
                                                  {trunc(x - 2), -1}};
  for (const auto& [result, expected] : results) expect_near(result, {expected}, 8 * f64_epsilon);
}

TEST(ArrayApi, OtherFunctionsWithTheSameName) {
  const Tensor<2> x = {{4, 1}, {2, 3}};
  const Tensor<1> v = {1, 2};
  const std::pair<AnyTensor, Values> results[] = {{arange(1, 6, 2), {1, 3, 5}},
                                                  {eye(1, 2), {1, 0}},
                                                  {full({2}, 7), {7, 7}},
                                                  {full_like(v, 7), {7, 7}},
                                                  {linspace(0, 1, 3), {0, 0.5, 1}},
                                                  {ones({1}), {1}},
                                                  {ones_like(v), {1, 1}},
                                                  {tril(x), {4, 0, 2, 3}},
                                                  {triu(x), {4, 1, 0, 3}},
                                                  {zeros({1}), {0}},
                                                  {zeros_like(v), {0, 0}},
                                                  {repeat(v, Tensor<1, Int>{2, 1}), {1, 1, 2}},
                                                  {roll(v, 1), {2, 1}},
                                                  {stack({v, v}, 1), {1, 1, 2, 2}},
                                                  {tile(v, {2}), {1, 2, 1, 2}},
                                                  {argmax(x, 1), {0, 1}},
                                                  {argmin(x), {1}},
                                                  {argsort(x), {1, 0, 0, 1}},
                                                  {count_nonzero(x - 1), {3}},
                                                  {isin(x, v), {0, 1, 1, 0}},
                                                  {searchsorted(v, x), {2, 0, 1, 2}},
                                                  {unique_all(x).indices, {1, 2, 3, 0}},
                                                  {where(v > 1, v, 0), {0, 2}},
                                                  {all(x > 1, 1), {0, 1}},
                                                  {any(x > 3, 1), {1, 0}},
                                                  {diff(x), {-3, 1}},
                                                  {max(x), {4}},
                                                  {mean(x), {2.5}},
                                                  {min(x), {1}},
                                                  {prod(x), {24}},
                                                  {sum(x), {10}},
                                                  {var(x), {1.25}},
                                                  {matmul(x, v), {6, 8}},
                                                  {tensordot(x, x), {30}},
                                                  {vecdot(x, v), {6, 8}}};
  for (const auto& [result, expected] : results) expect_values(result, expected);
  EXPECT_EQ(broadcast_shapes({x.shape(), v.shape()}), x.shape());
  EXPECT_TRUE(can_cast(DType::i8, result_type(DType::i8, DType::u8)));
  EXPECT_EQ(finfo(DType::f32).bits, iinfo(DType::i32).bits);
}

TEST(ArrayApi, ElementwiseFunctionsWithAnotherSpelling) {
  const Tensor<1> a = {-3, 4};
  const Tensor<1, Int> i = {6, -3};
  const Tensor<1, Bool> m = {true, false};
  const Tensor<1> special = {inf, not_a_number, 0};
  const std::pair<AnyTensor, Values> results[] = {{a + 2, {-1, 6}},
                                                  {a - 2, {-5, 2}},
                                                  {a * 2, {-6, 8}},
                                                  {a / 2, {-1.5, 2}},
                                                  {a % 2, {1, 0}},
                                                  {-a, {3, -4}},
                                                  {a.clone(), {-3, 4}},
                                                  {i & 3, {2, 1}},
                                                  {i | 3, {7, -1}},
                                                  {i ^ 3, {5, -2}},
                                                  {~i, {-7, 2}},
                                                  {i << 1, {12, -6}},
                                                  {i >> 1, {3, -2}},
                                                  {m & true, {1, 0}},
                                                  {m | true, {1, 1}},
                                                  {m ^ true, {0, 1}},
                                                  {!m, {0, 1}},
                                                  {a < 4, {1, 0}},
                                                  {a <= 4, {1, 1}},
                                                  {is_finite(special), {0, 0, 1}},
                                                  {is_inf(special), {1, 0, 0}},
                                                  {is_nan(special), {0, 1, 0}},
                                                  {clamp(a, 0, 1), {0, 1}}};
  for (const auto& [result, expected] : results) expect_values(result, expected);
}

TEST(ArrayApi, OtherFunctionsWithAnotherSpelling) {
  const Tensor<2> x = {{4, 1}, {2, 3}};
  const Tensor<1> v = {3, 4};
  const Tensor<1, Int> repeats = {5, 2, 5};
  const std::pair<AnyTensor, Values> results[] = {
      {to_tensor(std::array{1, 2}), {1, 2}},
      {triu(tril(ones({2, 3}), 1), 1), {0, 1, 0, 0, 0, 1}},
      {meshgrid({v, v}, {.indexing = GridIndexing::xy})[0], {3, 4, 3, 4}},
      {(v / 2).to<Int>(DType::i8), {1, 2}},
      {v.to(DType::f16), {3, 4}},
      {std::get<1>(broadcast_tensors(x, v)), {3, 4, 3, 4}},
      {v.expand({2, 2}), {3, 4, 3, 4}},
      {cat({v, v}, 0), {3, 4, 3, 4}},
      {v.unsqueeze(1) * v, {9, 12, 12, 16}},
      {x.flip(0), {2, 3, 4, 1}},
      {x.movedim(0, 1), {4, 2, 1, 3}},
      {x.permute({1, 0}), {4, 2, 1, 3}},
      {x.reshape({1, 4}).squeeze(0), {4, 1, 2, 3}},
      {x.transpose(), {4, 2, 1, 3}},
      {unbind(x, 1)[1], {1, 3}},
      {take(x, 1, Tensor<1, Int>{-1}), {1, 3}},
      {take_along_axis(x, 1, argsort(x)), {1, 4, 2, 3}},
      {unbind(nonzero(x > 2), 1)[1], {0, 1}},
      {sort(x).values, {1, 4, 2, 3}},
      {unique(repeats).values, {2, 5}},
      {unique(repeats).counts, {1, 2}},
      {unique(repeats).inverse, {1, 0, 1}},
      {cumsum(v, 0), {3, 7}},
      {cumprod(v, 0), {3, 12}},
      {pad(cumsum(v, 0), {{0, 1, 0}}), {0, 3, 7}},
      {pad(cumprod(v, 0), {{0, 1, 0}}, {.value = 1}), {1, 3, 12}},
      {diff(cat({v, v, v}, 0), 2, 0), {-2, 2, -2, 2}},
      {stddev(v), {0.5}},
      {x.slice(Range{}, 0), {4, 2}},
      {select_rows(x, v > 3), {2, 3}},
      {gather_nd(x, stack({Tensor<1, Int>{1}, Tensor<1, Int>{0}}, -1)), {2}},
      {v.to(Device::cpu()), {3, 4}},
      {cross(Tensor<1>{1, 0, 0}, Tensor<1>{0, 1, 0}), {0, 0, 1}},
      {outer(v, v), {9, 12, 12, 16}},
      {x.diagonal(1, -2, -1), {1}},
      {trace(x), {7}},
      {sum(x.diagonal(-1, -2, -1), -1), {2}},
      {norm(v, 0, {.p = 1}), {7}}};
  for (const auto& [result, expected] : results) expect_values(result, expected);
  EXPECT_TRUE(kind_of(DType::u8) == Int && iinfo(DType::u8).min == 0);
  EXPECT_EQ(x.dtype(), default_dtype(Float));
  EXPECT_EQ(x.device(), default_device());
  EXPECT_LE(x.rank(), max_rank);
}

}  // namespace
}  // namespace kiln::test
