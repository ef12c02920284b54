// Pending reductions, and the pipelines that they form, give the same bits as evaluating every step does, and cost
// less.
//
// `--gtest_random_seed=N` moves the seeds, to search further, and `KILN_TEST_SCALE` multiplies their number.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "core/counters.h"
#include "fusion/property/dice.h"
#include "fusion/property/random_graph.h"
#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

class Pipelines : public testing::Test {
 protected:
  using Mode = detail::cpu::jit::Mode;
  using Results = std::vector<AnyTensor>;

  /// Evaluates a tensor, or leaves it pending.
  struct Step {
    template <class T>
    T operator()(const T& x) const {
      return evaluates ? x.eval() : x;
    }
    bool evaluates;
  };

  /// The results of `compute` must not depend on its steps being evaluated, on the compiler, or on the threads.
  static void expect_same_bits(const std::function<Results(Step)>& compute) {
    const auto run = [&](Step step, Mode mode, int threads) {
      const CompilerMode compiler(mode);
      const ThreadCount count(threads);
      Results results = compute(step);
      for (const AnyTensor& result : results) result.eval();
      return results;
    };
    const Results expected = run({true}, Mode::off, 1);
    for (const auto& [mode, threads] : {std::pair{Mode::always, 1}, {Mode::off, 2}, {Mode::always, 5}}) {
      SCOPED_TRACE(std::string(mode == Mode::off ? "interpreted" : "compiled") + " on " + std::to_string(threads) +
                   " threads");
      const Results found = run({false}, mode, threads);
      ASSERT_EQ(found.size(), expected.size());
      for (std::size_t i = 0; i < found.size(); ++i) expect_identical(found[i], expected[i]);
      if (HasFailure() || !on_cpu()) return;
    }
  }

  static void check_graphs(int usual_count, std::int64_t least, std::int64_t most, bool has_gradients) {
    // A GPU's compiler takes a long time over each new program.
    const int count = model::scaled_count(on_cpu() ? usual_count : usual_count / 20 + 1);
    auto seed = static_cast<std::uint64_t>(GTEST_FLAG_GET(random_seed)) << 40U | static_cast<std::uint64_t>(least)
                                                                                     << 20U;
    const Meter meter;
    for (int i = 0; i < count && !HasFailure(); ++i) {
      ++seed;
      const GraphSettings settings = {seed, model::Dice(~seed).between(least, most), has_gradients};
      std::string listing;
      EXPECT_NO_THROW(expect_same_bits([&](Step step) {
        listing.clear();
        return run_random_graph(settings, step.evaluates, listing);
      }));
      if (HasFailure()) ADD_FAILURE() << "seed " << seed << ":\n" << listing;
    }
    EXPECT_EQ(meter.live_bytes(), 0);
  }

  static Tensor<dynamic> noise(const Shape& shape, std::uint64_t seed, DType dtype = DType::f32) {
    return floats(uniform(element_count(shape), seed, -3, 3), shape, dtype);
  }

  static Tensor<dynamic> rms_norm_by_hand(const Tensor<dynamic>& x, Step step) {
    return x * step(rsqrt(step(step(mean(step(x * x), -1, keepdim)) + 1e-5)));
  }

  static Tensor<dynamic> layer_norm_by_hand(const Tensor<dynamic>& x, Step step) {
    return rms_norm_by_hand(step(x - step(mean(x, -1, keepdim))), step);
  }

  static Tensor<dynamic> softmax_by_hand(const Tensor<dynamic>& x, Step step) {
    const auto powers = step(exp(step(x - step(max(x, -1, keepdim)))));
    return powers / step(sum(powers, -1, keepdim));
  }

  static Tensor<dynamic> squared_distances(const Tensor<dynamic>& p, const Tensor<dynamic>& q, Step step) {
    return sum(step(square(step(p.unsqueeze(1) - q))), 2);
  }

  /// The most memory that `work` has at any time, beyond what is live already.
  static std::int64_t peak_bytes_of(const std::function<void()>& work) {
    reset_peak_memory();
    const std::int64_t before = memory_stats().live_bytes;
    work();
    return memory_stats().peak_bytes - before;
  }
};

TEST_F(Pipelines, RandomGraphsAroundTheSizeWhereDeferralBegins) { check_graphs(100, 1000, 4000, false); }

TEST_F(Pipelines, RandomGraphsOfDeferredTensors) { check_graphs(100, 4000, 12'000, false); }

TEST_F(Pipelines, RandomGraphsThatReachTheThreads) { check_graphs(20, 40'000, 90'000, false); }

TEST_F(Pipelines, RandomGraphsAndTheirGradients) { check_graphs(80, 2500, 12'000, true); }

TEST_F(Pipelines, NormsAndSoftmaxesByHandAndTheirGradients) {
  for (const auto& [shape, dtype] : {std::pair{Shape{3001, 3}, DType::f32},
                                     {Shape{7, 33, 101}, DType::f32},
                                     {Shape{11, 4099}, DType::f32},
                                     {Shape{300, 17}, DType::f64},
                                     {Shape{70, 64}, DType::f16}}) {
    const auto x = noise(shape, 1, dtype).require_grad();
    const auto gradient = noise(shape, 2, dtype);
    for (const auto function : {rms_norm_by_hand, layer_norm_by_hand, softmax_by_hand}) {
      expect_same_bits([&](Step step) {
        const auto y = function(x, step);
        return Results{function(x.detach(), step), backward(y, gradient)[x]};
      });
    }
  }
}

TEST_F(Pipelines, ForcesBetweenBodies) {
  const auto positions = noise({131, 3}, 1);
  const auto masses = noise({131, 1}, 2);
  expect_same_bits([&](Step step) {
    const auto offsets = step(positions - positions.unsqueeze(1));
    const auto inverse = step(rsqrt(step(step(sum(step(square(offsets)), 2, keepdim)) + 0.01)));
    return Results{sum(step(offsets * step(step(step(inverse * inverse) * inverse) * masses)), 1)};
  });
}

TEST_F(Pipelines, DistancesAndNearestNeighbours) {
  for (const std::int64_t width : {2, 7, 64}) {
    const auto p = noise({45, width}, 1);
    const auto q = noise({67, width}, 2);
    expect_same_bits([&](Step step) {
      return Results{sqrt(step(squared_distances(p, q, step))), argmin(step(squared_distances(p, q, step)), 1),
                     min(step(squared_distances(p, q, step)), 0)};
    });
  }
}

TEST_F(Pipelines, SumsThatOverflowOnTheWayOrAreNotFinite) {
  constexpr std::int64_t rows = 600;
  constexpr std::int64_t columns = 64;
  constexpr double huge = 0x1p127;
  Values values = repeated({1}, rows * columns);
  Values means = repeated({1}, rows);
  const auto set_row = [&](std::int64_t row, const Values& pattern, double mean) {
    std::ranges::copy(repeated(pattern, columns / std::ssize(pattern)), values.begin() + row * columns);
    means[static_cast<std::size_t>(row)] = mean;
  };
  set_row(0, {huge, -huge}, 0);
  set_row(130, {huge}, huge);
  set_row(131, {0x1p-149}, 0x1p-149);
  set_row(299, {inf, 1}, inf);
  set_row(300, {inf, -inf}, not_a_number);
  set_row(599, {not_a_number, 1}, not_a_number);
  const auto x = floats(values, {rows, columns});
  expect_values(-mean(-x, 1), means);
  expect_same_bits([&](Step step) {
    return Results{layer_norm_by_hand(x, step), x - step(sum(step(-x), 1, keepdim)), softmax_by_hand(x, step)};
  });
}

TEST_F(Pipelines, FusionDoesNotChooseBetweenTheZerosOfAnExtreme) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const std::int64_t length : {5, 8, 13}) {
      const auto zeros_of_either_sign = (floats(uniform(40 * length, 1), {40, 1, length}, dtype) * 0).eval();
      const auto signs = sign(floats(uniform(40 * length, 2), {40, length}, dtype)).eval();
      const auto stored = (zeros_of_either_sign * signs).eval();
      // The reciprocal of a zero shows its sign.
      assert_tensor(1 / max(zeros_of_either_sign * signs, 2)).equals(1 / max(stored, 2));
      assert_tensor(1 / min(zeros_of_either_sign * signs, 2)).equals(1 / min(stored, 2));
    }
  }
}

TEST_F(Pipelines, ASumOfNegativeZerosIsPositiveWhateverTheShape) {
  if (!on_cpu()) GTEST_SKIP() << "this is about the CPU's orders of summation";
  for (const std::int64_t rows : {5, 67}) {
    const auto x = full({rows, 3}, -0.0).eval();
    expect_identical(sum(x, 1), zeros({rows}));
    expect_identical(mean(x, 0), zeros({3}));
  }
}

TEST_F(Pipelines, AReductionSeesItsInputAsItWasAtTheCall) {
  const auto x = ones({100, 50}).eval();
  const auto totals = sum(x, 1, keepdim);
  const auto shares = x / totals;
  x.slice(3).fill(7);
  const auto later = sum(x, 1);
  x -= mean(x, 1, keepdim);
  expect_all(shares, 0.02F);
  expect_all(totals, 50);
  expect_values(later.narrow(0, 2, 3), {50, 350, 50});
  expect_all(x, 0);
}

TEST_F(Pipelines, AMovingAverageDoesNotCopyItsWindow) {
  const auto window = zeros({128, 64}).eval();
  const std::int64_t before = detail::counters().bytes_copied;
  for (int i = 0; i < 4; ++i) {
    const auto average = mean(window, 0);
    window.slice(i).fill(128);
    expect_all(average, i);
  }
  EXPECT_EQ(detail::counters().bytes_copied, before);
}

TEST_F(Pipelines, ThreadsShareReductionsThatArePending) {
  const auto x = noise({200, 100}, 1);
  const auto readers = [&](Step step) {
    const auto powers = step(exp(step(x - step(max(x, 1, keepdim)))));
    const auto totals = step(sum(powers, 1, keepdim));
    return Results{powers / totals, log(totals), mean(step(powers * totals), 1), powers};
  };
  const Results expected = readers({true});
  for (int round = 0; round < 20; ++round) {
    const Results found = readers({false});
    in_parallel(4, [&](int thread) { found[static_cast<std::size_t>(thread)].eval(); });
    for (std::size_t i = 0; i < found.size(); ++i) expect_identical(found[i], expected[i]);
  }
}

TEST_F(Pipelines, ANormOrASoftmaxByHandIsOneLaunchWithNoIntermediate) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU runs the stages one by one";
  const ThreadCount two(2);
  const auto x = noise({512, 256}, 1);
  for (const auto function : {rms_norm_by_hand, layer_norm_by_hand, softmax_by_hand}) {
    const Meter meter;
    EXPECT_LT(peak_bytes_of([&] {
                const auto y = function(x, {false});
                y.eval();
              }),
              x.byte_size() * 5 / 4);
    EXPECT_EQ(meter.kernels(), 1);
  }
}

TEST_F(Pipelines, DistancesNeedLittleMemoryBeyondTheirResult) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU runs the stages one by one";
  const ThreadCount two(2);
  const auto p = noise({512, 16}, 1);
  const auto q = noise({512, 16}, 2);
  constexpr std::int64_t matrix_bytes = std::int64_t{512} * 512 * 4;
  const auto peak = [&](const std::function<AnyTensor(const Tensor<dynamic>&)>& finish) {
    return peak_bytes_of([&] {
      const AnyTensor result = finish(squared_distances(p, q, {false}));
      result.eval();
    });
  };
  EXPECT_LT(peak([](const auto& squares) { return squares; }), matrix_bytes * 5 / 4);
  EXPECT_LT(peak([](const auto& squares) { return sqrt(squares); }), matrix_bytes * 5 / 4);
  EXPECT_LT(peak([](const auto& squares) { return argmin(squares, 1); }), matrix_bytes / 4);
  // The same holds where all of it is one statement, whose temporaries are still alive.
  EXPECT_LT(peak_bytes_of([&] { sqrt(sum(square(p.unsqueeze(1) - q), 2)).eval(); }), matrix_bytes * 5 / 4);
  EXPECT_LT(peak_bytes_of([&] { argmin(sum(square(p.unsqueeze(1) - q), 2), 1).eval(); }), matrix_bytes / 4);
}

TEST_F(Pipelines, DistancesAreNotWrittenOutWhereAChainReachesItsLimit) {
  const auto p = noise({1024, 32}, 1);
  const auto start = noise({80, 32}, 2);
  const Tensor<dynamic> expected = squared_distances(p, start, {true}).eval();
  for (int length = 44; length <= 49; ++length) {
    Tensor<dynamic> q = start;
    for (int i = 0; i < length; ++i) q = q * 1;
    Tensor<dynamic> found;
    EXPECT_LT(peak_bytes_of([&] { found = squared_distances(p, q, {false}).eval(); }), 4 * expected.byte_size());
    expect_identical(found, expected);
  }
}

TEST_F(Pipelines, TheReadersOfACheapFunctionOfAReductionDoNotRepeatIt) {
  const auto passes = [](const Tensor<dynamic>& x) {
    const auto scores = [&] { return mean(x, 1) * 2 + 1; }();
    const std::int64_t before = detail::counters().elements;
    for (int i = 0; i < 5; ++i) max(scores + i).eval();
    return (detail::counters().elements - before) / x.size();
  };
  EXPECT_EQ(passes(noise({100, 256}, 1)), 1);
  // Results that are many are kept only for a second reader.
  EXPECT_EQ(passes(noise({3000, 12}, 1)), 2);
}

TEST_F(Pipelines, ALoopThatLogsAReductionOfEachStateKeepsFewStates) {
  const auto velocity = ones({1024, 1024}).eval();
  std::vector<Tensor<dynamic>> log;
  const std::int64_t peak = peak_bytes_of([&] {
    const auto position = zeros({1024, 1024}).eval();
    for (int step = 0; step < 30; ++step) {
      position += velocity * 2;
      log.push_back(step % 2 == 0 ? Tensor<dynamic>(max(position)) : Tensor<dynamic>(max(position, 1)));
    }
    for (std::size_t step = 0; step < log.size(); ++step) expect_all(log[step], 2.0 * static_cast<double>(step + 1));
  });
  EXPECT_LT(peak, 8 * velocity.byte_size());
}

TEST_F(Pipelines, PendingReductionsLetGoOfTheirInputs) {
  const Meter meter;
  std::vector<Tensor<dynamic>> kept;
  std::int64_t most = 0;
  for (int i = 0; i < 48; ++i) {
    const Tensor<dynamic> x = full({512, 512}, 1.0 * i).eval();
    kept.push_back(i % 3 == 0 ? mean(x, 1) : (i % 3 == 1 ? sqrt(max(x * x, 0)) : Tensor<dynamic>(mean(x) * 1)));
    most = std::max(most, meter.live_bytes());
  }
  EXPECT_LE(most, 16 << 20);
  for (std::size_t i = 0; i < kept.size(); ++i) expect_all(kept[i], static_cast<double>(i));
}

}  // namespace
}  // namespace kiln::test
