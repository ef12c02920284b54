// The harness must notice each kind of fault that it is trusted to find.
#include "differential/harness.h"

#include <gtest/gtest.h>

#include "core/context.h"
#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/reduction.h"

namespace kiln::differential {
namespace {

/// The first failure of `line` holds each of `texts`.
void expect_caught(const Line& line, std::initializer_list<const char*> texts) {
  const std::vector<std::string> failures = failures_of(line);
  ASSERT_FALSE(failures.empty()) << line.name << " passes";
  for (const char* text : texts) EXPECT_PRED_FORMAT2(testing::IsSubstring, text, failures.front());
}

/// A copy of `x`, whose last element is too large by one if `faulty`.
template <Kind K>
Dynamic<K> spoiled_if(bool faulty, const Dynamic<K>& x) {
  if (!faulty || x.size() == 0) return x.clone();
  return x + (arange(x.size()) == x.size() - 1).reshape(x.shape()).template to<K>(x.dtype());
}

TEST(Harness, CatchesWrongValues) {
  expect_caught({"off", {values(n, 3)}, FLOAT(a + 1e-12), ATEN(a.clone())},
                {"off in f64, n = ", "contiguous [", "result 0: ", "elements differ; the worst, at ["});
  expect_caught({"f32", {values(n)}, FLOAT(a * (a.dtype() == DType::f32 ? 1.00001 : 1)), ATEN(a.clone())}, {"in f32"});
  expect_caught({"f16", {values(n)}, FLOAT(a * (a.dtype() == DType::f16 ? 1.01 : 1)), ATEN(a.clone())}, {"in f16"});
  expect_caught({"small", {values(n)}, FLOAT(a * 1.001e-20), ATEN(a * 1e-20), {.dtypes = {DType::f32}}}, {"result 0"});
  expect_caught({"sum", {values(n)}, FLOAT(sum(a) * 1.0001), ATEN(a.sum()), {.dtypes = {DType::f32}}}, {"result 0"});
  expect_caught({"one_bit", {values(n)}, FLOAT(a * (1 + 0x1p-52)), ATEN(a.clone()), {.exact = true}}, {"result 0"});
  expect_caught({"u16", {values(n)}, INTEGER(spoiled_if(a.dtype() == DType::u16, a)), ATEN(a.clone())},
                {"in u16", "1 of "});
  expect_caught({"second", {values(n, 3)}, FLOAT(max(a, 1), argmin(a, 1)), ATEN(a.max(1))}, {"result 1"});
}

TEST(Harness, CatchesWrongTypes) {
  expect_caught({"dtype", {values(n)}, FLOAT(a.to(DType::f64)), ATEN(a.clone())}, {"the dtype is f64, not f32"});
  expect_caught({"integer", {values(n)}, INTEGER(a.to(DType::i64)), ATEN(a.clone()), {.dtypes = {DType::u32}}},
                {"the dtype is i64, not u32"});
  expect_caught({"shape", {values(2, 3)}, FLOAT(sum(a, 0, keepdim)), ATEN(a.sum(0))}, {"the shape is [1, 3], not [3]"});
  expect_caught({"count", {values(n)}, FLOAT(-a), ATEN(-a, a.abs())}, {"there are 1 results, not 2"});
}

TEST(Harness, CatchesWrongGradients) {
  expect_caught({"halved", {values(n), values(n)}, FLOAT(a + b * b.detach()), ATEN(a + b * b)},
                {"\n  gradient for input 1"});
  expect_caught({"dropped", {values(n)}, FLOAT(a.detach()), ATEN(a.clone())}, {"\n  gradient for input 0"});
  expect_caught({"tie", {values(n).ties(), values(n).ties()}, FLOAT(where(a > b, a, b)), ATEN(at::maximum(a, b))},
                {"\n  gradient for input"});
  expect_caught({"tangent", {values(n)}, FLOAT((2 * a - a.detach()) * a.detach()), ATEN(a * a)},
                {"second gradient for input 0"});
}

TEST(Harness, CatchesFaultsOfOneSizeOrLayout) {
  const AtenExpression copied = ATEN(a.clone());
  expect_caught({"large", {values(n, 3)}, FLOAT(spoiled_if(a.size() > 40'000, a)), copied}, {"1 of "});
  expect_caught({"medium", {values(n)}, INTEGER(spoiled_if(a.size() / 4096 == 1, a)), copied}, {"n = 4099"});
  expect_caught({"single", {values(n)}, FLOAT(spoiled_if(a.size() == 1, a)), copied}, {"n = 1,"});
  expect_caught({"empty", {values(n)}, FLOAT(a + 0 * max(a)), copied}, {"n = 0", "it throws: max"});
  expect_caught({"flipped", {values(n)}, FLOAT(spoiled_if(a.strides()[0] < 0, a)), copied}, {"flipped ["});
  expect_caught({"repeated", {values(n)}, FLOAT(spoiled_if(a.strides()[0] == 0, a)), copied}, {"broadcast ["});
  expect_caught({"turned", {values(n, 3)}, FLOAT(spoiled_if(a.strides()[0] == 1, a)), copied}, {"result 0"});
}

TEST(Harness, CatchesWrongSpecials) {
  expect_caught({"nan", {values(n)}, FLOAT(where(is_nan(a), 0, a)), ATEN(a.clone())}, {"is 0 and not nan"});
  expect_caught({"infinity", {values(n)}, FLOAT(a + 0 * a), ATEN(a.clone())}, {"nan and not", "inf"});
  expect_caught({"wide", {values(n)}, INTEGER(a.to<Float>().to<Int>(a.dtype())), ATEN(a.clone())}, {"many specials"});
}

TEST(Harness, CatchesAWrongReference) {
  const auto has_kernels = [] { return !detail::current_context.reference_only; };
  ASSERT_TRUE(has_kernels());
  expect_caught({"reference", {values(n)}, FLOAT(spoiled_if(!decltype(has_kernels)()(), a)), ATEN(a.clone())},
                {"reference only"});
}

TEST(Harness, CatchesSharingAndWrites) {
  expect_caught({"alias", {values(n)}, FLOAT(a), ATEN(a.clone())}, {"result 0 shares storage with an input"});
  expect_caught({"copy", {values(n)}, FLOAT(a.clone()), ATEN(a), {.view = true}}, {"result 0 is not a view"});
  expect_caught({"order", {values(n, 3)}, FLOAT((-a).transpose()), ATEN(-a.t())}, {"result 0 is not row-major"});
  expect_caught({"write", {values(n)}, INTEGER((a += 1).clone()), ATEN(a + 1)}, {"input 0 has changed"});
}

TEST(Harness, RefusesALineThatProvesNothing) {
  expect_caught({"none", {values(n)}, FLOAT(-a), ATEN(-a), {.dtypes = {DType::i8}}}, {"no trial fits"});
  expect_caught({"loose", {values(n)}, FLOAT(-a), ATEN(-a), {.tolerance = {10}}}, {"needs a reason"});
  expect_caught({"refused", {values(n)}, FLOAT(-a), ATEN(a.sum(5))}, {"libtorch throws"});
}

}  // namespace
}  // namespace kiln::differential
