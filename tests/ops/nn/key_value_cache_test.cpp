// The key-value cache: what it holds, what it costs, and that nothing made from it ever changes.
#include "kiln/key_value_cache.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"
#include "support/reference.h"

namespace kiln::test {
namespace {

std::vector<KeyValueCache> caches_of_each_type() {
  return {KeyValueCache(), KeyValueCache(DType::f16), KeyValueCache(DType::bf16), KeyValueCache(Scheme::q8_0())};
}

/// Expects `held` to have the values of `x` after rounding to its own type.
void expect_holds(const Tensor<dynamic>& held, const Tensor<dynamic>& x) {
  const auto rounded = held.dtype() == DType::qfloat ? quantize(x, Scheme::q8_0()) : x.to(held.dtype());
  expect_identical(held.to(DType::f32), rounded.to(DType::f32));
}

void append_rows(KeyValueCache& cache, const Tensor<dynamic>& x, std::int64_t first, std::int64_t count) {
  cache.append(x.narrow(-2, first, count), x.narrow(-2, first, count));
}

TEST(KeyValueCache, HoldsWhatWasAppended) {
  const TestInputs x = uniform_inputs({{2, 3, 40, 32}, {2, 3, 40, 64}});
  for (KeyValueCache& cache : caches_of_each_type()) {
    for (const std::int64_t count : {0, 5, 1, 1, 0, 20, 1, 12}) {
      cache.append(x[0].narrow(2, cache.length(), count), x[1].narrow(2, cache.length(), count));
      expect_holds(cache.keys(), x[0].narrow(2, 0, cache.length()));
      expect_holds(cache.values(), x[1].narrow(2, 0, cache.length()));
      if (count == 20) cache.reserve(100);
    }
    EXPECT_EQ(cache.length(), 40);
  }
}

TEST(KeyValueCache, AppendsInConstantTimeWhileEarlierKeysLive) {
  constexpr std::int64_t steps = 200;
  const auto row = uniform_inputs({{2, 1, 32}})[0].eval();
  for (KeyValueCache& cache : caches_of_each_type()) {
    KeyValueCache reserved = cache;
    reserved.reserve(steps);
    const auto cost_of_filling = [&](KeyValueCache& filled) {
      const Meter meter;
      TestInputs earlier;
      for (std::int64_t step = 0; step < steps; ++step) {
        filled.append(row, row);
        earlier.push_back(filled.keys());
      }
      EXPECT_LE(meter.bytes_copied(), 2 * steps * row.byte_size());
      return std::pair(meter.elements(), meter.live_bytes());
    };
    const auto [least_work, least_memory] = cost_of_filling(reserved);
    const auto [work, memory] = cost_of_filling(cache);
    // All moves together take fewer than twice the final number of rows.
    EXPECT_LE(work, 3 * least_work);
    EXPECT_LE(memory, 4 * least_memory);
    if (on_cpu()) {
      EXPECT_LE(least_work, 3 * 2 * steps * row.size());
    }
  }
}

TEST(KeyValueCache, NothingMadeFromItChanges) {
  const auto x = uniform_inputs({{2, 80, 32}})[0];
  for (KeyValueCache& cache : caches_of_each_type()) {
    append_rows(cache, x, 0, 40);
    const auto earlier = cache.keys();
    cache.truncate(10);
    append_rows(cache, x, 50, 30);
    expect_holds(earlier, x.narrow(1, 0, 40));

    const auto expected = (cache.values() * 2).eval();
    const auto pending = cache.values() * 2;
    cache.truncate(0);
    append_rows(cache, x, 5, 40);
    expect_identical(pending, expected);

    if (cache.keys().dtype() != DType::qfloat) cache.keys().fill(0);
    cache.truncate(20);
    cache.append(cache.keys(), cache.values());
    expect_holds(cache.keys(), cat({x.narrow(1, 5, 20), x.narrow(1, 5, 20)}, 1));
  }
}

TEST(KeyValueCache, CopiesAreIndependentOnAnyThread) {
  const auto x = uniform_inputs({{2, 30, 32}})[0].eval();
  for (KeyValueCache& cache : caches_of_each_type()) {
    cache.reserve(64);
    append_rows(cache, x, 0, 10);
    std::vector<KeyValueCache> copies(3, cache);
    in_parallel(3, [&](int i) { append_rows(copies[static_cast<std::size_t>(i)], x, 10 + 5 * i, 5); });
    cache.truncate(4);
    append_rows(cache, x, 25, 5);
    for (std::int64_t i = 0; i < 3; ++i) {
      expect_holds(copies[static_cast<std::size_t>(i)].keys(),
                   cat({x.narrow(1, 0, 10), x.narrow(1, 10 + 5 * i, 5)}, 1));
    }
    expect_holds(cache.values(), cat({x.narrow(1, 0, 4), x.narrow(1, 25, 5)}, 1));
  }
}

TEST(KeyValueCache, AttentionReadsItInPlace) {
  for (const auto& [heads, size] : {std::pair(1, 32), {2, 64}, {3, 96}, {4, 128}, {7, 32}, {20, 32}}) {
    const TestInputs x = uniform_inputs({{2 * heads, 1, size}, {2, 103, size}, {2, 103, 64}});
    for (KeyValueCache& cache : caches_of_each_type()) {
      cache.reserve(120);
      cache.append(x[1], x[2]);
      const auto keys = cache.keys().to(DType::f32).eval();
      const auto values = cache.values().to(DType::f32).eval();
      on_every_target([&] {
        const Meter meter;
        const auto y = attention(x[0], cache.keys(), cache.values(), {.causal = true}).eval();
        if (on_cpu()) {
          EXPECT_EQ(meter.kernels(), 1);
          EXPECT_EQ(meter.bytes_copied(), 0);
        }
        expect_identical(y, attention(x[0], keys, values, {.causal = true}));
      });
    }
  }
}

TEST(KeyValueCache, RefusesNumbersThatItsTypeCannotHold) {
  const auto x = ones({2, 1, 32});
  KeyValueCache halves(DType::f16);
  halves.append(x, x * 65504);
  EXPECT_ERROR(ValueError, "the values reach 70000, which is too large for a cache of f16",
               halves.append(x, x * -70000));
  EXPECT_EQ(halves.length(), 1);
  halves.append(x * inf, x * not_a_number);
  expect_values(halves.keys().slice(0).narrow(1, 0, 1), {1, inf});

  KeyValueCache blocks(Scheme::q8_0());
  EXPECT_ERROR(ValueError, "too large", blocks.append(x * 1e7, x));
  EXPECT_THROW(blocks.append(x, x * not_a_number), ValueError);
  EXPECT_EQ(blocks.length(), 0);
}

TEST(KeyValueCache, BadArgumentsThrow) {
  EXPECT_ERROR(TypeError, "the dtype is i8", KeyValueCache(DType::i8));
  EXPECT_ERROR(ValueError, "the scheme is q4_0", KeyValueCache(Scheme::q4_0()));
  const auto x = ones({2, 3, 4});
  EXPECT_ERROR(ShapeError, "multiples of 32", KeyValueCache(Scheme::q8_0()).append(x, x));
  KeyValueCache cache;
  EXPECT_ERROR(ValueError, "nothing has been appended", cache.keys());
  EXPECT_ERROR(ShapeError, "[..., key heads, new, size]", cache.append(ones({4}), ones({4})));
  EXPECT_ERROR(ShapeError, "only in their last axis", cache.append(x, ones({2, 1, 4})));
  EXPECT_ERROR(TypeError, "the values are of i64", cache.append(x, x.to<Int>()));
  EXPECT_ERROR(GradientError, "the keys are tracked", cache.append(x.require_grad(), x));
  cache.append(x, x);
  EXPECT_ERROR(ShapeError, "the values are [2, 3, 5], but must be [2, 3, 4]", cache.append(x, ones({2, 3, 5})));
  EXPECT_ERROR(ValueError, "cannot keep 4 of 3", cache.truncate(4));
  EXPECT_ERROR(ValueError, "the count is -1", cache.reserve(-1));
}

}  // namespace
}  // namespace kiln::test
