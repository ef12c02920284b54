// Print options: the process's defaults, those of a call, and those in a format string.
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <sstream>
#include <string>

#include "kiln/format.h"
#include "kiln/kiln.h"
#include "print/data_text.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

class ScopedPrintOptions {
 public:
  explicit ScopedPrintOptions(const PrintOptions& options) { set_print_options(options); }
  ~ScopedPrintOptions() { set_print_options(previous_); }
  ScopedPrintOptions(const ScopedPrintOptions&) = delete;
  ScopedPrintOptions& operator=(const ScopedPrintOptions&) = delete;

 private:
  PrintOptions previous_ = print_options();
};

TEST(Printing, SetPrintOptionsReplacesTheDefaults) {
  EXPECT_EQ(print_options(), (PrintOptions{.threshold = 1000, .edge_items = 3}));
  const ScopedPrintOptions scope({.threshold = 4, .edge_items = 1, .precision = 2});
  const Tensor<1> x = arange(5.0);
  std::ostringstream stream;
  stream << x;
  EXPECT_EQ(data_text(x), "[0.00, ..., 4.00]");
  EXPECT_EQ(stream.str(), to_string(x));
  EXPECT_EQ(fmt::format("{}", x), to_string(x));

  set_print_options({.edge_items = 2});
  EXPECT_EQ(print_options(), (PrintOptions{.threshold = 1000, .edge_items = 2}));
}

TEST(Printing, ACallOverridesTheDefaultsFieldByField) {
  const ScopedPrintOptions scope({.threshold = 4, .edge_items = 1, .precision = 2});
  const Tensor<1> x = arange(5.0);
  EXPECT_EQ(data_text(x, {.threshold = 1000}), "[0.00, 1.00, 2.00, 3.00, 4.00]");
  EXPECT_EQ(data_text(x, {.edge_items = 2}), "[0.00, 1.00, ..., 3.00, 4.00]");
  EXPECT_EQ(data_text(x, {.precision = 0}), "[0, ..., 4]");
  EXPECT_EQ(data_field(fmt::format("{:.3}", x)), "[0.000, ..., 4.000]");
  EXPECT_EQ(data_text(x), "[0.00, ..., 4.00]");
}

TEST(Printing, BadOptionsThrowAndChangeNothing) {
  const PrintOptions before = print_options();
  const Tensor<1, Int> x = {1};
  EXPECT_ERROR(ValueError, "to_string: threshold -1", to_string(x, {.threshold = -1}));
  EXPECT_ERROR(ValueError, "to_string: edge_items -2", to_string(x, {.edge_items = -2}));
  EXPECT_ERROR(ValueError, "to_string: precision 1075", to_string(x, {.precision = 1075}));
  EXPECT_ERROR(ValueError, "set_print_options: precision -1", set_print_options({.threshold = 5, .precision = -1}));
  EXPECT_EQ(print_options(), before);
}

TEST(Printing, ThreadsSeeOneWholeSetOfDefaults) {
  const PrintOptions brief = {.threshold = 0, .edge_items = 1, .precision = 0};
  const PrintOptions wide = {.threshold = 0, .edge_items = 2, .precision = 1};
  const ScopedPrintOptions scope(brief);
  const Tensor<1> x = arange(5.0);
  in_parallel(4, [&](int thread) {
    for (int i = 0; i < 500; ++i) {
      set_print_options(thread % 2 == 0 ? brief : wide);
      const std::string text = data_text(x);
      ASSERT_TRUE(text == "[0, ..., 4]" || text == "[0.0, 1.0, ..., 3.0, 4.0]") << text;
    }
  });
}

TEST(Printing, FormatsTensors) {
  const Tensor<1> x = {0.123456789, 2.0};
  EXPECT_EQ(fmt::format("<{}>", x), std::string("<").append(to_string(x)).append(">"));
  EXPECT_EQ(fmt::format("{}", AnyTensor(x)), to_string(x));
  EXPECT_EQ(data_field(fmt::format("{:.3}", x)), "[0.123, 2.000]");
  EXPECT_EQ(data_field(fmt::format("{:.10f}", x.slice(1))), "2.0000000000");
#ifdef __cpp_lib_format
  EXPECT_EQ(std::format("{:.3} {:>8}", x, x.shape()), fmt::format("{:.3} {:>8}", x, x.shape()));
#endif
}

TEST(Printing, RejectsOtherFormatsOfTensors) {
  const Tensor<1> x = {1.0};
  for (const char* format : {"{:>5}", "{:.}", "{:.-1}", "{:.3e}", "{:.99999999999}"}) {
    EXPECT_THROW((void)fmt::format(fmt::runtime(format), x), fmt::format_error) << format;
  }
  EXPECT_ERROR(ValueError, "precision 2000", fmt::format("{:.2000}", x));
}

TEST(Printing, FormatsElementsAndTheVocabulary) {
  const Tensor<2> x = {{0.5, 2.0}};
  EXPECT_EQ(fmt::format("{:.2f} {:03} {}", x(0, 0), arange(9)(7), (x > 1)(0, 1)), "0.50 007 true");
  EXPECT_EQ(fmt::format("{}", full({1}, UINT64_MAX, {.dtype = DType::u64})(0)), "18446744073709551615");
  EXPECT_EQ(fmt::format("{} {} {} {}", x.shape(), x.strides(), Axes{-1}, Indices{}), "[1, 2] [2, 1] [-1] []");
  EXPECT_EQ(fmt::format("{} {:>5} {}", x.kind(), x.dtype(), x.device()), "Float   f32 cpu");
  EXPECT_EQ(fmt::format("{}, {}", Scheme::int8_affine(), ShapePattern::parse("b (h 2)")), "int8_affine, b (h 2)");
}

TEST(Printing, AComplexElementIsAPairOfNumbers) {
  const Tensor<1, Complex> z = make_complex(Tensor<1>{0.5}, -2);
  EXPECT_EQ(fmt::format("{} {:+.2f}!", z(0), z(0)), "(0.5,-2) (+0.50,-2.00)!");
  EXPECT_EQ((std::ostringstream() << z(0)).str(), "(0.5,-2)");
}

}  // namespace
}  // namespace kiln::test
