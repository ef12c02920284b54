#include "timing.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ctime>
#include <stdexcept>
#include <thread>

namespace bench {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr Seconds warm_up_time = 20ms;
constexpr Seconds sample_time = 60ms;
// Rounds beyond the fewest are run while the budget lasts.
constexpr int fewest_rounds = 3;
constexpr int most_rounds = 15;
constexpr Seconds budget = 30s;

// Thread pools spin for a while after their last job, each for its own time, so watch the processor time instead.
void wait_until_idle() {
  constexpr Seconds window = 10ms;
  const auto deadline = Clock::now() + 5s;
  while (Clock::now() < deadline) {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(window);
    if (Seconds(static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC) < window / 10) return;
  }
  throw std::runtime_error("a library's threads never stop spinning; unset OMP_WAIT_POLICY and KMP_BLOCKTIME");
}

// The mean time of as many calls as fill `duration`. The batches grow so that the clock is seldom read.
Seconds time_calls(const std::function<void()>& function, Seconds duration) {
  const auto start = Clock::now();
  for (int calls = 0;;) {
    const int batch = calls / 4 + 1;
    for (int i = 0; i < batch; ++i) function();
    calls += batch;
    if (const Seconds elapsed = Clock::now() - start; elapsed >= duration) return elapsed / calls;
  }
}

double sample(const std::function<void()>& function) {
  wait_until_idle();
  // Waking threads and filling caches is lost in a long call, so there the warm-up serves as the sample.
  const Seconds first = time_calls(function, warm_up_time);
  return (first > 500ms ? first : time_calls(function, sample_time)).count();
}

Timing summarize(std::vector<double> samples) {
  std::ranges::sort(samples);
  const auto quantile = [&](double fraction) {
    const double position = fraction * static_cast<double>(samples.size() - 1);
    const auto below = static_cast<std::size_t>(position);
    return std::lerp(samples[below], samples[below + 1], position - std::floor(position));
  };
  return {.median = quantile(0.5), .spread = (quantile(0.75) - quantile(0.25)) / 2 / quantile(0.5)};
}

}  // namespace

std::vector<Timing> time_alternating(const std::vector<std::function<void()>>& functions) {
  std::vector<std::vector<double>> samples(functions.size());
  const auto deadline = Clock::now() + budget;
  for (int round = 0; round < fewest_rounds || (round < most_rounds && Clock::now() < deadline); ++round) {
    for (std::size_t i = 0; i < functions.size(); ++i) samples[i].push_back(sample(functions[i]));
  }
  std::vector<Timing> timings(functions.size());
  std::ranges::transform(samples, timings.begin(), summarize);
  return timings;
}

}  // namespace bench
