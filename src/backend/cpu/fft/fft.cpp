// Chooses the plan of a Fourier transform, and keeps the latest plans.
#include <algorithm>
#include <array>
#include <mutex>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/fft/four_step.h"
#include "backend/cpu/fft/plan.h"
#include "platform/fork.h"

namespace kiln::detail::cpu {
namespace {

/// All that a plan depends on. The number of rows is no part of it, so a row has the same bits in any batch.
struct FftPlanKey {
  /// They stand for the precision and the instruction set.
  const void* kernels = nullptr;
  std::int64_t length = 0;
  FftKind kind = FftKind::forward;
  /// Whether adjacent columns fill half a vector or more.
  bool has_columns = false;

  friend bool operator==(const FftPlanKey&, const FftPlanKey&) = default;
};

/// It drops the least recently used plans. It has no destructor, so it works while static objects are destroyed.
class FftPlanCache {
 public:
  Ref<const FftPlan> find(const FftPlanKey& key) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(slots_, key, &Slot::key);
    if (found == slots_.end()) return nullptr;
    std::rotate(slots_.begin(), found, found + 1);
    return Ref<const FftPlan>(slots_.front().plan);
  }

  void insert(const FftPlanKey& key, Ref<const FftPlan> plan) {
    if (plan->bytes() > max_bytes) return;
    // These are freed after the lock is released, since the allocator has locks of its own.
    std::array<Ref<const FftPlan>, max_plans + 1> dropped;
    const std::lock_guard lock(mutex_);
    if (std::ranges::find(slots_, key, &Slot::key) != slots_.end()) return;
    std::shift_right(slots_.begin(), slots_.end(), 1);
    slots_.front() = {key, plan.leak()};
    std::int64_t bytes = 0;
    for (std::size_t i = 0; i < slots_.size() && slots_[i].plan != nullptr; ++i) {
      bytes += slots_[i].plan->bytes();
      if (bytes > max_bytes || i == max_plans)
        dropped[i] = Ref<const FftPlan>::adopt(std::exchange(slots_[i], {}).plan);
    }
  }

 private:
  static constexpr std::size_t max_plans = 32;
  static constexpr std::int64_t max_bytes = std::int64_t{128} << 20;

  struct Slot {
    FftPlanKey key;
    const FftPlan* plan = nullptr;
  };

  ForkSafeMutex mutex_;
  /// The latest is first. The last is empty between calls.
  std::array<Slot, max_plans + 1> slots_ = {};
};

constinit FftPlanCache fft_plans;

bool suits_batch_plan(std::int64_t length, std::int64_t lanes, bool has_columns) {
  if (!has_small_factors(length)) return false;
  if (has_columns) return length <= 8192;
  return length < 256 || (length <= 1024 && FourStepSplit::of(length, lanes).occupancy < 0.9);
}

template <class T>
Ref<const FftPlan> fft_plan_for(const Fft& problem) {
  const FftKernels<T>& kernels = fft_kernels<T>();
  const bool has_columns = problem.dims.inner > 1 && 2 * problem.dims.inner >= kernels.lanes;
  const FftPlanKey key = {&kernels, problem.dims.length, problem.kind, has_columns};
  if (Ref<const FftPlan> known = fft_plans.find(key)) return known;
  Ref<const FftPlan> plan = suits_batch_plan(complex_length(problem), kernels.lanes, has_columns)
                                ? make_batch_plan<T>(problem)
                                : make_row_plan<T>(problem);
  fft_plans.insert(key, plan);
  return plan;
}

}  // namespace

void CpuBackend::fft(const Fft& problem, const std::byte* x, std::byte* out) {
  (problem.precision == DType::f64 ? fft_plan_for<double>(problem) : fft_plan_for<float>(problem))
      ->run(problem, x, out);
}

}  // namespace kiln::detail::cpu
