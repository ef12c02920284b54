// The digits of single elements.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <locale>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "kiln/kiln.h"
#include "print/data_text.h"
#include "support/data.h"

namespace kiln::test {
namespace {

/// `value` as the only element of a tensor of its own dtype.
template <class T>
std::string printed_number(T value, const PrintOptions& options = {}) {
  return data_text(to_tensor(std::array{value}).squeeze(0), options);
}

template <class T>
std::vector<std::string> printed_numbers(const std::vector<T>& values) {
  const std::string text = data_text(to_tensor(values), {.threshold = values.size()});
  std::istringstream stream(text.substr(1));
  std::vector<std::string> numbers;
  for (std::string number; stream >> number;) numbers.push_back(number.substr(0, number.size() - 1));
  return numbers;
}

/// The two decimals around a positive `number` that have one significant digit less; none if it has only one.
Values shorter_decimals(const std::string& number) {
  const std::size_t mark = number.find('e');
  std::string digits = number.substr(0, mark);
  int exponent = mark == std::string::npos ? 0 : std::stoi(number.substr(mark + 1));
  if (const std::size_t point = digits.find('.'); point != std::string::npos) {
    digits.erase(point, 1);
    exponent -= static_cast<int>(digits.size() - point);
  }
  long long significand = std::stoll(digits);
  for (; significand > 0 && significand % 10 == 0; significand /= 10) ++exponent;
  if (significand < 10) return {};
  const std::string scale = std::string("e").append(std::to_string(exponent + 1));
  return {std::stod(std::to_string(significand / 10) + scale), std::stod(std::to_string(significand / 10 + 1) + scale)};
}

/// Judges by the midpoints between neighbouring floats, not by the conversion that printing itself uses.
template <class Half>
void expect_shortest_digits_for_every_value() {
  std::vector<Half> values(65536);
  for (std::size_t bits = 0; bits < values.size(); ++bits) values[bits].bits = static_cast<std::uint16_t>(bits);
  const std::vector<std::string> numbers = printed_numbers(values);
  ASSERT_EQ(numbers.size(), values.size());

  constexpr std::size_t sign = 0x8000;
  for (std::size_t bits = 0; bits < sign; ++bits) {
    const double value = values[bits];
    const std::string& number = numbers[bits];
    ASSERT_EQ(numbers[sign + bits], std::isnan(value) ? "NaN" : std::string("-").append(number));
    if (value == 0 || !std::isfinite(value)) {
      ASSERT_EQ(number, value == 0 ? "0.0" : (std::isnan(value) ? "NaN" : "inf"));
      continue;
    }
    const double previous = values[bits - 1];
    const double next = values[bits + 1];
    const double low = (previous + value) / 2;
    const double high = value + (std::isinf(next) ? value - previous : next - value) / 2;
    const auto reads_back = [&](double x) { return bits % 2 == 0 ? low <= x && x <= high : low < x && x < high; };
    ASSERT_TRUE(reads_back(std::stod(number))) << number << " for bits " << bits;
    for (const double shorter : shorter_decimals(number)) ASSERT_FALSE(reads_back(shorter)) << number << " is long";
  }
}

TEST(Printing, FloatsHaveTheShortestDigitsOfTheirOwnDtype) {
  EXPECT_EQ(printed_number(1.1F), "1.1");
  EXPECT_EQ(printed_number(0.123456789F), "0.12345679");
  EXPECT_EQ(printed_number(0.123456789), "0.123456789");
  EXPECT_EQ(printed_number(static_cast<double>(1.1F)), "1.100000023841858");
  EXPECT_EQ(printed_number(Float16(0.1F)), "0.1");
  EXPECT_EQ(printed_number(Float16(65504.0F)), "65500.0");
  EXPECT_EQ(printed_number(BFloat16(3.14159F)), "3.14");
}

TEST(Printing, FloatsHaveAtLeastOneDecimal) {
  EXPECT_EQ(printed_number(0.0F), "0.0");
  EXPECT_EQ(printed_number(100000.0F), "100000.0");
  EXPECT_EQ(printed_number(-12.0), "-12.0");
}

TEST(Printing, SmallAndLargeFloatsHaveAnExponent) {
  EXPECT_EQ(printed_number(1e-7F), "1e-7");
  EXPECT_EQ(printed_number(-1.5e20F), "-1.5e20");
  EXPECT_EQ(printed_number(1e-4F), "0.0001");
  EXPECT_EQ(printed_number(1e-4), "0.0001");
  EXPECT_EQ(printed_number(9.999e-5), "9.999e-5");
  EXPECT_EQ(printed_number(1e15F), "1000000000000000.0");
  EXPECT_EQ(printed_number(9999999999999998.0), "9999999999999998.0");
  EXPECT_EQ(printed_number(1e16F), "1e16");
  EXPECT_EQ(printed_number(1e16), "1e16");
  EXPECT_EQ(printed_number(std::numeric_limits<float>::denorm_min()), "1e-45");
  EXPECT_EQ(printed_number(std::numeric_limits<double>::denorm_min()), "5e-324");
  EXPECT_EQ(printed_number(std::numeric_limits<double>::max()), "1.7976931348623157e308");
}

TEST(Printing, SpecialFloats) {
  for (const DType dtype : float_dtypes) {
    const auto x = floats({not_a_number, -not_a_number, inf, -inf, -0.0}, {5}, dtype);
    EXPECT_EQ(data_text(x), "[NaN, NaN, inf, -inf, -0.0]");
    EXPECT_EQ(data_text(x, {.precision = 2}), "[NaN, NaN, inf, -inf, -0.00]");
  }
}

TEST(Printing, EveryFloat16IsShortestAndReadsBack) { expect_shortest_digits_for_every_value<Float16>(); }

TEST(Printing, EveryBFloat16IsShortestAndReadsBack) { expect_shortest_digits_for_every_value<BFloat16>(); }

TEST(Printing, RandomFloatsReadBack) {
  std::mt19937_64 random(1);
  std::vector<float> singles;
  std::vector<double> doubles;
  while (singles.size() < 5000) {
    const auto single = std::bit_cast<float>(static_cast<std::uint32_t>(random()));
    if (!std::isfinite(single)) continue;
    singles.push_back(single);
    doubles.push_back(single / 3.0);
  }
  const std::vector<std::string> single_numbers = printed_numbers(singles);
  const std::vector<std::string> double_numbers = printed_numbers(doubles);
  for (std::size_t i = 0; i < singles.size(); ++i) {
    ASSERT_EQ(std::strtof(single_numbers[i].c_str(), nullptr), singles[i]);
    ASSERT_EQ(std::strtod(double_numbers[i].c_str(), nullptr), doubles[i]);
  }
}

TEST(Printing, IntegersAreExact) {
  EXPECT_EQ(printed_number(std::numeric_limits<std::int64_t>::min()), "-9223372036854775808");
  EXPECT_EQ(printed_number(std::numeric_limits<std::uint64_t>::max()), "18446744073709551615");
  EXPECT_EQ(printed_number(std::int8_t{-128}), "-128");
}

TEST(Printing, APrecisionGivesExactlyThatManyDecimals) {
  EXPECT_EQ(printed_number(0.123456789F, {.precision = 3}), "0.123");
  EXPECT_EQ(printed_number(2.0F, {.precision = 3}), "2.000");
  EXPECT_EQ(printed_number(0.9996, {.precision = 3}), "1.000");
  EXPECT_EQ(printed_number(1e-7, {.precision = 3}), "0.000");
  EXPECT_EQ(printed_number(1.5e20, {.precision = 1}), "150000000000000000000.0");
  EXPECT_EQ(printed_number(2.5, {.precision = 0}), "2");
  EXPECT_EQ(printed_number(std::numeric_limits<double>::lowest(), {.precision = 1074}).size(), 1 + 309 + 1 + 1074U);
  EXPECT_EQ(printed_number(7, {.precision = 3}), "7");
  EXPECT_EQ(printed_number(true, {.precision = 3}), "true");
}

TEST(Printing, TheLocaleAndTheStreamHaveNoEffect) {
  struct Continental : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const auto x = full({2000}, 1234.5);
  const auto counts = arange(2000);
  const std::string expected = to_string(x) + to_string(counts);

  const std::locale previous = std::locale::global(std::locale(std::locale::classic(), new Continental));
  std::ostringstream stream;
  stream.precision(1);
  stream << std::scientific << std::hex << x << counts;
  const std::string fixed = printed_number(1234.5, {.precision = 2});
  std::locale::global(previous);

  EXPECT_EQ(stream.str(), expected);
  EXPECT_EQ(fixed, "1234.50");
}

TEST(Printing, EachPartOfAComplexNumberIsAFloat) {
  using Pair = std::complex<float>;
  EXPECT_EQ(printed_number(Pair(0.1F, 2)), "0.1+2.0i");
  EXPECT_EQ(printed_number(std::complex<double>(0.1F, -1e-7)), "0.10000000149011612-1e-7i");
  EXPECT_EQ(printed_number(Pair(-0.0F, -0.0F)), "-0.0-0.0i");
  EXPECT_EQ(printed_number(std::complex<double>(inf, -not_a_number)), "inf+NaNi");
  EXPECT_EQ(printed_number(Pair(1, -0.126F), {.precision = 2}), "1.00-0.13i");
  const Tensor<1, Complex> z = make_complex(arange(2000.0), -1).flip(0);
  EXPECT_EQ(data_text(z, {.edge_items = 1}), "[1999.0-1.0i, ..., 0.0-1.0i]");
  EXPECT_TRUE(to_string(z).ends_with("  kind:  \"Complex\",\n  dtype:  \"c64\",\n}"));
}

}  // namespace
}  // namespace kiln::test
