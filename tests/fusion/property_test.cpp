// Deferred evaluation is never observable: random programs give the model's results, bit for bit, whether each step is
// evaluated at once or not, compiled or not, and on any number of threads.
//
// Each target runs other seeds. `--gtest_random_seed=N` moves all of them, to search further, and `KILN_TEST_SCALE`
// multiplies their number.
#include <gtest/gtest.h>

#include <cstdint>
#include <exception>

#include "fusion/limits.h"
#include "fusion/property/author.h"
#include "kiln/products.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

/// Whether the program of this seed passes.
bool check_program(std::uint64_t seed, std::int64_t size, int choices) {
  model::Recording program;
  const char* mode = "evaluating each step";
  try {
    const FloatActivations as_the_model_has_them;
    const ThreadCount one(1);
    model::Author(program, seed, size).write_program(choices);
    mode = "deferred";
    program.replay();
    mode = "deferred, compiled, on 3 threads";
    const CompilerMode compiled(detail::cpu::jit::Mode::always);
    const ThreadCount several(3);
    program.replay();
    return true;
  } catch (const std::exception& error) {
    ADD_FAILURE() << "seed " << seed << ", size " << size << ", " << mode << ": " << error.what()
                  << ", in the last step of\n"
                  << program.listing();
    return false;
  }
}

/// Runs `count` programs per target, with tensors of `least` to `most` elements.
void check_programs(int count, std::int64_t least, std::int64_t most, int choices) {
  auto seed = static_cast<std::uint64_t>(GTEST_FLAG_GET(random_seed)) << 32U | static_cast<std::uint64_t>(least) << 12U;
  const Meter meter;
  on_every_target([&] {
    for (int i = 0; i < model::scaled_count(count); ++i) {
      ++seed;
      if (!check_program(seed, model::Dice(~seed).between(least, most), choices)) return;
    }
  });
  EXPECT_EQ(meter.live_bytes(), 0);
}

TEST(RandomPrograms, OfTinyTensors) { check_programs(80, 1, 300, 40); }

TEST(RandomPrograms, AroundTheSizeWhereDeferralBegins) {
  check_programs(30, detail::tiny_elements / 2, 2 * detail::tiny_elements, 40);
}

TEST(RandomPrograms, OfDeferredTensors) { check_programs(20, 2 * detail::tiny_elements, 12'000, 50); }

TEST(RandomPrograms, OfTensorsThatReachTheThreads) { check_programs(2, 100'001, 180'000, 30); }

}  // namespace
}  // namespace kiln::test
