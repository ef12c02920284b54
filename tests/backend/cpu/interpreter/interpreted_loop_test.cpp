// When the interpreter translates a program, and when it finds one in its cache.
#include "backend/cpu/interpreter/interpreted_loop.h"

#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <set>
#include <stop_token>
#include <thread>

#include "backend/cpu/elementwise/runner.h"
#include "backend/cpu/simd/targets.h"
#include "kiln/kiln.h"
#include "support/engine.h"
#include "support/process.h"

namespace kiln::test {
namespace {

using detail::cpu::interpreter_cache;
using detail::cpu::InterpreterCache;

class LoopCaching : public testing::Test {
 protected:
  void SetUp() override {
    if (!on_cpu()) GTEST_SKIP() << "this run's tensors are on a GPU";
  }

  /// Evaluates `pending`, checks that its elements are all `expected`, and returns how many loops that compiled.
  static std::int64_t compilations_for(const Tensor<dynamic>& pending, double expected) {
    const std::int64_t before = interpreter_cache().insertions();
    pending.eval();
    const std::int64_t compiled = interpreter_cache().insertions() - before;
    for (const double value : pending.to_vector<double>()) EXPECT_EQ(value, expected);
    return compiled;
  }

  /// Runs a chain of six operations, which are the digits of `number`, and says whether its result is right.
  static bool runs_program_number(int number) {
    using detail::Op;
    constexpr std::array ops = {Op::add, Op::subtract, Op::multiply, Op::maximum, Op::minimum, Op::negate, Op::abs};
    float x = 3;
    detail::BoundProgram program =
        detail::BoundProgram::identity({reinterpret_cast<std::byte*>(&x), detail::row_major({1}), DType::f32});
    float expected = x;
    for (detail::ValueId last = 0; last < 6; ++last, number /= 7) {
      const auto digit = static_cast<std::size_t>(number % 7);
      program.emit({ops[digit], DType::f32, {last}});
      const float y = expected;
      expected = std::array{y + x, y - x, y * x, y > x ? y : x, y < x ? y : x, -y, y < 0 ? -y : y}[digit];
    }
    const detail::cpu::BoundLoop loop(program);
    float actual = 0;
    detail::cpu::Runner(loop).evaluate(0, 1, reinterpret_cast<std::byte*>(&actual));
    return actual == expected;
  }

 private:
  CompilerMode interpreted_{detail::cpu::jit::Mode::off};
};

TEST_F(LoopCaching, OtherSizesAndScalarsCompileNothing) {
  const auto compilations = [](const Shape& shape, double scale, double shift) {
    const auto x = ones(shape).eval();
    return compilations_for(floor(x * scale + shift) - x, scale + shift - 1);
  };
  compilations({3000}, 2, 3);
  EXPECT_EQ(compilations({3000}, 2, 3), 0);
  EXPECT_EQ(compilations({7, 11, 53}, 4, -9), 0);
  EXPECT_EQ(compilations({2500}, 5, 5), 0) << "equal scalars must not change the program";
}

TEST_F(LoopCaching, AnotherDTypeOperationOrKindOfStrideIsAnotherLoop) {
  const auto x = ones({8, 300}).eval();
  const auto wide = x.to(DType::f64).eval();
  const auto column = ones({8, 1}).eval();
  const auto stepped = ones({8, 300, 2}).eval().narrow(2, 0, 1).squeeze(2);
  // No other test computes this chain.
  const auto chain = [](const auto& y) { return trunc(ceil(-round(-floor(trunc(y))))); };
  for (const int compiled : {1, 0}) {
    EXPECT_EQ(compilations_for(chain(x) + x, 2), compiled);
    EXPECT_EQ(compilations_for(chain(wide) + wide, 2), compiled);
    EXPECT_EQ(compilations_for(chain(x) - x, 0), compiled);
    EXPECT_EQ(compilations_for(chain(x) + column, 2), compiled);
  }
  compilations_for(chain(x) + stepped, 2);
  EXPECT_EQ(compilations_for(chain(x) + ones({8, 300}).eval(), 2), 0) << "a packed input is contiguous to the loop";
}

TEST_F(LoopCaching, EachTargetGetsItsOwnKernels) {
  detail::BoundProgram program = detail::BoundProgram::identity({nullptr, detail::row_major({1}), DType::f32});
  program.emit({detail::Op::exp, DType::f32, {0}});
  const std::array inputs = {detail::cpu::InputAccess::contiguous};
  std::set<detail::cpu::BlockKernel> kernels;
  on_every_target([&] {
    const auto kernel = detail::cpu::interpreted_loop({program.code, inputs})->compiled.steps.at(0).kernel;
    EXPECT_EQ(kernel, detail::cpu::block_kernel(detail::Op::exp, DType::f32));
    kernels.insert(kernel);
  });
  EXPECT_EQ(kernels.size(), detail::cpu::available_targets().size());
}

TEST_F(LoopCaching, AHundredThousandProgramsStayWithinTheBound) {
  constexpr int programs = 100'000;
  const std::int64_t before = interpreter_cache().insertions();
  for (int number = 0; number < programs; ++number) ASSERT_TRUE(runs_program_number(number)) << number;
  EXPECT_GE(interpreter_cache().insertions() - before, programs - std::int64_t{InterpreterCache::capacity});
  // A poor hash would leave some sets empty.
  EXPECT_EQ(interpreter_cache().size(), InterpreterCache::capacity);
  const Meter meter;
  for (int number = 0; number < 2000; ++number) ASSERT_TRUE(runs_program_number(number)) << number;
  EXPECT_EQ(meter.system_allocations(), 0) << "the cache must keep nothing from the free lists";
}

TEST_F(LoopCaching, AChildOfForkUsesTheCacheWhileItsParentDoes) {
  const auto run_programs = [](int count) {
    bool are_right = true;
    for (int number = 0; number < count; ++number) are_right = are_right && runs_program_number(number);
    return are_right;
  };
  ASSERT_TRUE(run_programs(100));
  const std::jthread other([&](const std::stop_token& token) {
    while (!token.stop_requested()) EXPECT_TRUE(run_programs(100));
  });
  for (int round = 0; round < 8; ++round) EXPECT_TRUE(succeeds_in_a_child([&] { return run_programs(200); }));
}

}  // namespace
}  // namespace kiln::test
