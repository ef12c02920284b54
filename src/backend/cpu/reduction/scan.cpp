// Scans. Each is one chain in index order, so a sum of values that are not negative never falls, and stays
// exactly level across a zero. Speed comes from running many chains at once.
#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/elementwise/runner.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/strided/elements.h"

namespace kiln::detail::cpu {
namespace {

// A chain has a `State`. `start` makes it from the element at a position and `advance` adds the next one, which is
// number `step` of its chain. Both write that position's result.

template <class T, bool Multiplies>
struct RunningTotal {
  using State = std::conditional_t<std::is_floating_point_v<T>, double, T>;

  State start(std::int64_t at) const { return out[at] = values[at]; }
  void advance(State& total, std::int64_t at, std::int64_t /*step*/) const {
    total = Multiplies ? total * State{values[at]} : total + State{values[at]};
    out[at] = static_cast<T>(total);
  }

  const T* values;
  T* out;
};

struct RunningRecurrence {
  using State = double;

  State start(std::int64_t at) const { return out[at] = values[at]; }
  void advance(State& total, std::int64_t at, std::int64_t /*step*/) const {
    out[at] = total = factors[at] * total + values[at];
  }

  const double* values;
  const double* factors;
  double* out;
};

template <class T, bool Largest>
struct RunningExtreme {
  struct State {
    T value;
    std::int64_t step;
  };

  State start(std::int64_t at) const { return {values[at], out[at] = 0}; }
  void advance(State& best, std::int64_t at, std::int64_t step) const {
    const T value = values[at];
    if (is_nan_element(value) || (Largest ? value >= best.value : value <= best.value)) best = {value, step};
    out[at] = best.step;
  }

  const T* values;
  std::int64_t* out;
};

/// Runs `Count` chains together, since one alone waits for each addition to finish. Their elements are `stride` apart.
template <int Count, class Chain>
void scan_few(const Chain chain, std::int64_t first, std::int64_t apart, std::int64_t length, std::int64_t stride) {
  typename Chain::State states[Count];
  for (int i = 0; i < Count; ++i) states[i] = chain.start(first + i * apart);
  for (std::int64_t step = 1; step < length; ++step) {
    for (int i = 0; i < Count; ++i) chain.advance(states[i], first + i * apart + step * stride, step);
  }
}

constexpr std::int64_t widest_scan_band = 1024;

/// Scans `width` adjacent columns together, which vectorizes.
template <class Chain>
void scan_columns(const Chain chain, std::int64_t first, std::int64_t width, const ReductionDims dims) {
  if (width == 2) return scan_few<2>(chain, first, 1, dims.length, dims.inner);
  if (width == 3) return scan_few<3>(chain, first, 1, dims.length, dims.inner);
  typename Chain::State states[widest_scan_band];
  for (std::int64_t i = 0; i < width; ++i) states[i] = chain.start(first + i);
  for (std::int64_t step = 1; step < dims.length; ++step) {
    for (std::int64_t i = 0; i < width; ++i) chain.advance(states[i], first + step * dims.inner + i, step);
  }
}

template <class Chain>
void scan_all(const Chain& chain, const ReductionDims& dims) {
  const std::int64_t length = dims.length;
  if (dims.inner == 1) {
    parallel_ranges(dims.outer, ceil_div(elementwise_grain, length), [&](std::int64_t row, std::int64_t end) {
      for (; row + 2 <= end; row += 2) scan_few<2>(chain, row * length, length, length, 1);
      if (row < end) scan_few<1>(chain, row * length, length, length, 1);
    });
    return;
  }
  // Wide bands stream best, but every thread should have one.
  const std::int64_t share = ceil_div(dims.inner, ceil_div(thread_count(), dims.outer));
  const std::int64_t band = std::min({round_up(share, 64), widest_scan_band, dims.inner});
  const std::int64_t bands = ceil_div(dims.inner, band);
  const std::int64_t grain = ceil_div(reduction_grain, length * band);
  parallel_ranges(dims.outer * bands, grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t unit = begin; unit < end; ++unit) {
      const std::int64_t column = unit % bands * band;
      scan_columns(chain, unit / bands * length * dims.inner + column, std::min(band, dims.inner - column), dims);
    }
  });
}

}  // namespace

void CpuBackend::scan(ReduceOp reduction, DType dtype, const std::byte* values, const std::byte* factors,
                      const ReductionDims& dims, std::byte* out) {
  if (factors != nullptr) {
    scan_all(RunningRecurrence{reinterpret_cast<const double*>(values), reinterpret_cast<const double*>(factors),
                               reinterpret_cast<double*>(out)},
             dims);
    return;
  }
  visit_wide_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    // Unsigned arithmetic wraps, and gives the same bits.
    using Signless = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
    const auto* terms = reinterpret_cast<const Signless*>(values);
    auto* totals = reinterpret_cast<Signless*>(out);
    const auto* candidates = reinterpret_cast<const T*>(values);
    auto* steps = reinterpret_cast<std::int64_t*>(out);
    if (reduction == ReduceOp::sum) scan_all(RunningTotal<Signless, false>{terms, totals}, dims);
    if (reduction == ReduceOp::prod) scan_all(RunningTotal<Signless, true>{terms, totals}, dims);
    if (reduction == ReduceOp::argmax) scan_all(RunningExtreme<T, true>{candidates, steps}, dims);
    if (reduction == ReduceOp::argmin) scan_all(RunningExtreme<T, false>{candidates, steps}, dims);
  });
}

}  // namespace kiln::detail::cpu
