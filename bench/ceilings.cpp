// This file alone is compiled for the processor at hand.
#include "ceilings.h"

#include <hwy/highway.h>
#include <sys/mman.h>

#include <cstddef>
#include <cstring>
#include <new>
#include <thread>
#include <vector>

HWY_BEFORE_NAMESPACE();
namespace bench {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> floats;
constexpr std::size_t fma_count = std::size_t{1} << 29;
// Each call reads the next 128 MiB of 1 GiB, which is far beyond any cache.
constexpr std::size_t read_count = std::size_t{1} << 25;
constexpr std::size_t read_parts = 8;

// Hides a value from the optimizer.
float opaque(float value) {
  const volatile float hidden = value;
  return hidden;
}

// Twelve independent chains cover two FMA units with a latency of up to six cycles, and fit 16 registers.
void multiply_add(std::size_t count) {
  constexpr std::size_t chains = 12;
  const auto start = [] { return hn::Set(floats, opaque(0.5F)); };
  [count, half = start()](auto... chain) {
    static_assert(sizeof...(chain) == chains);
    for (std::size_t done = 0; done < count; done += chains * hn::Lanes(floats)) {
      ((chain = hn::MulAdd(chain, half, half)), ...);
    }
    (opaque(hn::GetLane(chain)), ...);
  }(start(), start(), start(), start(), start(), start(), start(), start(), start(), start(), start(), start());
}

// Four streams keep more prefetches in flight than one does.
void read_streams(const float* data, std::size_t count) {
  const std::size_t length = count / 4 / hn::Lanes(floats) * hn::Lanes(floats);
  auto total = hn::Zero(floats);
  for (std::size_t i = 0; i < length; i += hn::Lanes(floats)) {
    const auto load = [&](std::size_t stream) { return hn::LoadU(floats, data + stream * length + i); };
    total = hn::Add(total, hn::Add(hn::Add(load(0), load(1)), hn::Add(load(2), load(3))));
  }
  opaque(hn::GetLane(hn::SumOfLanes(floats, total)));
}

// Gives each thread an equal part of `count`, as `work(start, size)`.
void share(std::size_t count, int threads, const auto& work) {
  const std::size_t size = count / threads;
  std::vector<std::jthread> helpers;
  for (int thread = 1; thread < threads; ++thread) helpers.emplace_back(work, thread * size, size);
  work(0, size);
}

void run_fma(int threads) {
  share(fma_count, threads, [](std::size_t /*start*/, std::size_t size) { multiply_add(size); });
}

void run_read(int threads) {
  static const float* const data = [] {
    constexpr std::size_t bytes = read_parts * read_count * sizeof(float);
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    madvise(memory, bytes, MADV_HUGEPAGE);
    madvise(memory, bytes, MADV_DONTFORK);  // Starting a worker would otherwise copy the page tables.
    return static_cast<float*>(std::memset(memory, 0x3f, bytes));
  }();
  static std::size_t calls = 0;
  const float* part = data + calls++ % read_parts * read_count;
  share(read_count, threads, [part](std::size_t start, std::size_t size) { read_streams(part + start, size); });
}

}  // namespace

const Ceiling fma_peak = {.name = "FMA peak", .unit = "GFLOP/s", .amount = 2.0 * fma_count, .run = run_fma};
const Ceiling read_bandwidth = {
    .name = "read bandwidth", .unit = "GB/s", .amount = sizeof(float) * read_count, .run = run_read};

}  // namespace bench
HWY_AFTER_NAMESPACE();
