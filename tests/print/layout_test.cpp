// The fields of a printed tensor, its brackets and its summaries.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <sstream>
#include <string>

#include "kiln/kiln.h"
#include "print/data_text.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(Printing, HasEveryFieldAndNoFinalNewline) {
  const Tensor<2, Int> x = {{1, 2, 3}, {4, 5, 6}};
  const std::string expected = R"(Tensor {
  data:
[[1, 2, 3],
 [4, 5, 6]],
  shape:  [2, 3],
  device:  Cpu,
  backend:  "cpu",
  kind:  "Int",
  dtype:  "i64",
})";
  EXPECT_EQ(to_string(x), expected);
  EXPECT_EQ(to_string(AnyTensor(x)), expected);
  EXPECT_EQ(to_string(x.as<dynamic>()), expected);
  std::ostringstream stream;
  stream << x << AnyTensor(x);
  EXPECT_EQ(stream.str(), expected + expected);
}

TEST(Printing, NamesKindsAndDtypes) {
  const auto ends_with = [](const AnyTensor& x, const std::string& kind, const std::string& dtype) {
    return to_string(x).ends_with("  kind:  \"" + kind + "\",\n  dtype:  \"" + dtype + "\",\n}");
  };
  const Tensor<1, Bool> flags = {true, false};
  EXPECT_EQ(data_text(flags), "[true, false]");
  EXPECT_TRUE(ends_with(flags, "Bool", "bool"));
  for (const DType dtype : float_dtypes) {
    EXPECT_EQ(data_text(floats({1, -2.5}, {2}, dtype)), "[1.0, -2.5]");
    EXPECT_TRUE(ends_with(floats({1}, {1}, dtype), "Float", to_string(dtype)));
  }
  for (const DType dtype : int_dtypes) {
    EXPECT_EQ(data_text(ints({0, 65}, {2}, dtype)), "[0, 65]");
    EXPECT_TRUE(ends_with(ints({1}, {1}, dtype), "Int", to_string(dtype)));
  }
}

TEST(Printing, JoinsBlocksWithoutBlankLinesPaddingOrWrapping) {
  EXPECT_EQ(data_text(ints({1, -20, 300, 4, 5, 6, 7, 8}, {2, 2, 2})),
            "[[[1, -20],\n  [300, 4]],\n [[5, 6],\n  [7, 8]]]");
  EXPECT_EQ(data_text(ints({1, 2}, {1, 1, 1, 1, 1, 1, 2, 1})), "[[[[[[[[1],\n       [2]]]]]]]]");
  EXPECT_EQ(data_text(arange(1000)).find('\n'), std::string::npos);
}

TEST(Printing, RankZeroIsTheBareValue) {
  EXPECT_TRUE(to_string(scalar(2.5)).starts_with("Tensor {\n  data:\n2.5,\n  shape:  [],\n"));
  EXPECT_EQ(data_text(scalar(true), {.threshold = 0, .edge_items = 0}), "true");
}

TEST(Printing, EmptyTensorsAreBrackets) {
  EXPECT_EQ(data_text(zeros({0})), "[]");
  EXPECT_EQ(data_text(zeros({0, 3})), "[]");
  EXPECT_EQ(data_text(zeros({2, 0, 5000})), "[[],\n []]");
  EXPECT_EQ(data_text(zeros({1'000'000'000'000, 0}), {.edge_items = 1}), "[[],\n ...\n []]");
}

TEST(Printing, ViewsAreInLogicalOrder) {
  const Tensor<2, Int> x = {{1, 2, 3}, {4, 5, 6}};
  EXPECT_EQ(data_text(x.transpose().flip(0)), "[[3, 6],\n [2, 5],\n [1, 4]]");
  EXPECT_EQ(data_text(x.slice(1, Range{1}).expand({2, 2})), "[[5, 6],\n [5, 6]]");
}

TEST(Printing, TakesPendingAndTrackedTensors) {
  EXPECT_EQ(data_text(arange(5000) * 2), "[0, 2, 4, ..., 9994, 9996, 9998]");
  const Tensor<1> w = Tensor<1>{1.0, 2.0}.require_grad();
  const Tensor<1> y = w * 3;
  EXPECT_EQ(to_string(y), to_string(y.detach()));
  expect_values(backward(sum(y))[w], {3, 3});
}

TEST(Printing, RefusesAHandleToNothing) { EXPECT_THROW((void)to_string(Tensor<1>()), ValueError); }

TEST(Printing, SummarisesOnlyAboveTheThreshold) {
  EXPECT_EQ(data_text(arange(1000)).find("..."), std::string::npos);
  EXPECT_EQ(data_text(arange(1001)), "[0, 1, 2, ..., 998, 999, 1000]");
}

TEST(Printing, CutsOnlyAxesLongerThanTwiceTheEdge) {
  EXPECT_EQ(data_text(arange(6), {.threshold = 0}), "[0, 1, 2, 3, 4, 5]");
  EXPECT_EQ(data_text(arange(7), {.threshold = 0}), "[0, 1, 2, ..., 4, 5, 6]");
  EXPECT_EQ(data_text(arange(3), {.threshold = 0, .edge_items = INT64_MAX}), "[0, 1, 2]");
  EXPECT_EQ(data_text(arange(4).reshape({2, 2}), {.threshold = 0, .edge_items = 0}), "[...]");
}

TEST(Printing, GapsInOuterAxesAreLinesWithNoComma) {
  EXPECT_EQ(data_text(arange(27).reshape({3, 3, 3}), {.threshold = 0, .edge_items = 1}), R"([[[0, ..., 2],
  ...
  [6, ..., 8]],
 ...
 [[18, ..., 20],
  ...
  [24, ..., 26]]])");
}

TEST(Printing, CutsRowsAndKeepsSixColumns) {
  const std::string row = "[0.0, 0.0, 0.0, 0.0, 0.0, 0.0]";
  const std::string rows = row + ",\n   " + row + ",\n   " + row;
  const std::string matrix = "[" + rows + ",\n   ...\n   " + rows + "]";
  const std::string block = "[" + matrix + ",\n  " + matrix + "]";
  EXPECT_EQ(data_text(zeros({2, 2, 200, 6})), "[" + block + ",\n " + block + "]");
}

TEST(Printing, SummarisesMoreElementsThanMemoryHolds) {
  EXPECT_EQ(data_text(scalar(7).expand({1 << 30, 1 << 30}), {.edge_items = 1}), "[[7, ..., 7],\n ...\n [7, ..., 7]]");
}

TEST(Printing, ReadsOnlyTheElementsThatItShows) {
  // Three rows of three pages each. All but the pages at the corners fault when read.
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  auto* const memory = static_cast<std::uint8_t*>(mmap(nullptr, 9 * page, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0));
  ASSERT_NE(memory, MAP_FAILED);
  for (const std::size_t corner : {0U, 2U, 6U, 8U}) {
    ASSERT_EQ(mprotect(memory + corner * page, page, PROT_READ | PROT_WRITE), 0);
    std::fill_n(memory + corner * page, page, static_cast<std::uint8_t>(corner));
  }
  EXPECT_EQ(data_text(borrow(memory, {3, 3 * page}), {.edge_items = 1}), "[[0, ..., 2],\n ...\n [6, ..., 8]]");
  munmap(memory, 9 * page);
}

TEST(Printing, QuantizedTensorsShowValuesAndScheme) {
  const Tensor<2> x = {{0.0, 1.0, 2.0}, {3.0, 4.0, 5.0}};
  EXPECT_EQ(to_string(quantize(x, Scheme::int8_affine())), R"(Tensor {
  data:
[[0.0, 1.0, 2.0],
 [3.0, 4.0, 5.0]],
  shape:  [2, 3],
  device:  Cpu,
  backend:  "cpu",
  kind:  "Float",
  dtype:  "qfloat",
  quantization:  "int8_affine",
})");
  const auto q = quantize(floats(uniform(2000, 1), {40, 50}), Scheme::int8_symmetric()).transpose();
  EXPECT_EQ(data_text(q), data_text(dequantize(q)));
  EXPECT_TRUE(to_string(q).ends_with("  quantization:  \"int8_symmetric\",\n}"));
}

}  // namespace
}  // namespace kiln::test
