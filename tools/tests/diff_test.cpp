#include "command_test.h"

namespace kiln::command {
namespace {

class CommandDiff : public Command {
 protected:
  /// The line about the two tensors, without their name.
  static std::string compared(const AnyTensor& a, const AnyTensor& b, std::vector<std::string> options = {}) {
    save("a.npz", {{"x", a}});
    save("b.npz", {{"x", b}});
    options.insert(options.begin(), {"diff", "a.npz", "b.npz"});
    const Outcome outcome = kiln(options);
    EXPECT_EQ(outcome.status, outcome.out.empty() ? 0 : 1) << outcome;
    return outcome.out.empty() ? "" : outcome.out.substr(3, outcome.out.find('\n') - 3);
  }
};

TEST_F(CommandDiff, ListsEachDifference) {
  const Tensor<2> changed = ones({300, 200});
  changed(1, 2) = 1.5;
  changed(250, 199) = -1;
  save("a.npz", {{"same", ones({2})}, {"left\n", ones({1})}, {"shape", ones({2})}, {"values", ones({300, 200})}});
  save("b.gguf", {{"values", changed}, {"shape", of<int>({1})}, {"right", ones({1})}, {"same", ones({2})}});
  EXPECT_EQ(kiln({"diff", "a.npz", "b.gguf"}), (Outcome{1, R"(left\n: only in a.npz
shape: shape [2] vs [1]; dtype f32 vs i32
values: 2 of 60,000 elements differ, most at [250, 199]: 1 vs -1 (by 2)
right: only in b.gguf
4 of 5 tensors differ
)",
                                                        ""}));
}

TEST_F(CommandDiff, Tolerances) {
  const AnyTensor a = of<double>({1, 100});
  const AnyTensor b = of<double>({1.5, 102});
  EXPECT_EQ(compared(a, b, {"--atol", "2"}), "");
  EXPECT_EQ(compared(a, b, {"--rtol", "0.34"}), "");
  EXPECT_EQ(compared(b, a, {"--rtol", "0.34"}), "1 of 2 elements differs, most at [0]: 1.5 vs 1 (by 0.5)");
  EXPECT_EQ(compared(a, a.to(DType::f16)), "dtype f64 vs f16");
  EXPECT_EQ(compared(a, a.to(DType::f16), {"--ignore-dtype"}), "");
  EXPECT_EQ(compared(a, a.to(DType::i32), {"--ignore-dtype"}), "dtype f64 vs i32");
}

TEST_F(CommandDiff, NoToleranceCoversNanOrInfinity) {
  const AnyTensor special = of<double>({infinite, not_a_number, -infinite, 0});
  EXPECT_EQ(compared(special, special), "");
  EXPECT_EQ(compared(of<double>({1, 1, infinite, -0.0}), special, {"--rtol", "9"}),
            "3 of 4 elements differ, most at [1]: 1 vs nan (by nan)");
}

TEST_F(CommandDiff, ComplexNumbersDifferByTheirDistance) {
  const AnyTensor a = of<Pair>({{1, 2}, {3, 0}});
  const AnyTensor b = of<Pair>({{1, 2.5}, {0, -4}});
  EXPECT_EQ(compared(a, b), "2 of 2 elements differ, most at [1]: 3+0i vs 0-4i (by 5)");
  EXPECT_EQ(compared(a, b, {"--atol", "4.5"}), "1 of 2 elements differs, most at [1]: 3+0i vs 0-4i (by 5)");
  EXPECT_EQ(compared(a, b, {"--rtol", "1.25"}), "");
  EXPECT_EQ(compared(a, a.to(DType::c64), {"--ignore-dtype"}), "");
  EXPECT_EQ(compared(a, of<double>({1, 3}), {"--ignore-dtype"}), "dtype c128 vs f64");
  EXPECT_EQ(compared(of<Pair>({{not_a_number, 1}, {infinite, 1}}), of<Pair>({{not_a_number, 3}, {infinite, 1}})),
            "1 of 2 elements differs, most at [0]: nan+1i vs nan+3i (by 2)");
}

TEST_F(CommandDiff, IntegersAreExact) {
  EXPECT_EQ(compared(of<std::int64_t>({INT64_MAX}), of<std::int64_t>({INT64_MAX - 1}), {"--atol", "9"}),
            "1 of 1 element differs, most at [0]: 9223372036854775807 vs 9223372036854775806 (by 1)");
  EXPECT_EQ(compared(of<std::int64_t>({-1}), of<std::uint64_t>({largest_u64}), {"--ignore-dtype"}),
            "1 of 1 element differs, most at [0]: -1 vs 18446744073709551615 (by 18446744073709551616)");
  EXPECT_EQ(compared(scalar(true), scalar(false)), "1 of 1 element differs, most at []: true vs false (by 1)");
}

TEST_F(CommandDiff, WhatCannotBeReadIsTrouble) {
  save_unsupported();
  expect_failure({"diff", "odd.safetensors", "odd.safetensors"}, 2, "tiny");
  expect_failure({"diff", "odd.safetensors", "absent"}, 2, "absent");
}

}  // namespace
}  // namespace kiln::command
