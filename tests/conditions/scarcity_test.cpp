// Training when memory runs out, and for a long time.
#include <gtest/gtest.h>
#include <malloc.h>

#include <cstdint>
#include <new>
#include <thread>

#include "kiln/kiln.h"

namespace {

/// The requests of this thread that succeed before one fails. Negative for no limit.
constinit thread_local std::int64_t requests_left = -1;

bool grants_request() { return requests_left < 0 || requests_left-- > 0; }

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): glibc's names
extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

void* malloc(std::size_t size) noexcept { return grants_request() ? __libc_malloc(size) : nullptr; }
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return grants_request() ? __libc_memalign(alignment, size) : nullptr;
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace kiln::test {
namespace {

struct Training {
  Tensor<4> filters = (randn({4, 1, 3, 3}) / 3).require_grad();
  Tensor<2> weight = (randn({10, 4 * 6 * 6}) / 12).require_grad();
  Tensor<1> gain = ones({10}).require_grad();
  AdamW optimizer{{filters, weight, gain}};

  double step(const Tensor<4>& images, const Tensor<1, Int>& labels) {
    const Tensor<4> maps = max_pool2d(relu(conv2d(images, filters, {.padding = 1})), 2);
    const Tensor<0> loss = cross_entropy(layer_norm(linear(dropout(maps.flatten<1>()), weight), gain, gain), labels);
    Gradients gradients = backward(loss);
    clip_grad_norm(gradients, 1);
    optimizer.step(gradients);
    return loss.item<double>();
  }
};

TEST(Scarcity, AStepThatRunsOutAnywhereThrowsAndLeavesEveryTensorValid) {
  seed(1);
  set_memory_cache_limit(0);
  const Tensor<4> images = randn({40, 1, 12, 12});
  const Tensor<1, Int> labels = randint(0, 10, {40});
  Training().step(images, labels);
  const std::int64_t live = memory_stats().live_bytes;
  bool has_succeeded = false;
  int refusals = 0;
  for (std::int64_t granted = 0; !has_succeeded; ++granted) {
    Training training;
    const Tensor<2> saved = training.weight.detach();
    const Tensor<2> pending = saved * 2;
    // A new thread has no freed memory of its own to use again.
    std::thread([&] {
      requests_left = granted;
      try {
        training.step(images, labels);
        has_succeeded = requests_left >= 0;
      } catch (const MemoryError&) {
        ++refusals;
      } catch (const std::bad_alloc&) {  // from a container of the standard library
        ++refusals;
      } catch (const std::exception& error) {
        requests_left = -1;
        ADD_FAILURE() << "request " << granted << ": " << error.what();
      }
      requests_left = -1;
    }).join();
    EXPECT_TRUE(all(pending == saved + saved).item<bool>());
    EXPECT_LT(max(abs(training.weight - saved)).item<double>(), 2e-3);
    EXPECT_LT(training.step(images, labels), 10);
  }
  EXPECT_GT(refusals, 50);
  EXPECT_EQ(memory_stats().live_bytes, live);
}

TEST(Scarcity, MemoryStaysFlatOverManyStepsOfChangingShapes) {
  seed(1);
  const Tensor<2> weight = randn({3, 200}).require_grad();
  AdamW optimizer({weight});
  const Tensor<2> data = randn({150, 200});
  const auto held_after = [&](int steps) {
    for (int step = 0; step < steps; ++step) {
      const std::int64_t columns = 1 + step * 7 % 199;
      const Tensor<2> x = tanh(data.narrow(0, 0, 1 + step % 149).narrow(1, 0, columns));
      optimizer.step(backward(mean(square(linear(x, weight.narrow(1, 0, columns)) - 1))));
    }
    const struct mallinfo2 heap = mallinfo2();
    return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
  };
  // The shapes repeat after 149 * 199 steps.
  const std::int64_t early = held_after(30'000);
  EXPECT_LT(held_after(70'000) - early, 1 << 16);
}

}  // namespace
}  // namespace kiln::test
