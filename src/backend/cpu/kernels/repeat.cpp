#include "backend/cpu/kernels/repeat.h"

#include "backend/cpu/kernels/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/repeat.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// A run's last vector reaches into the next runs, which then overwrite it.
void repeat_elements(const std::uint32_t* from, std::int64_t stride, std::int64_t count, std::int64_t length,
                     std::uint32_t* to) {
  using T = std::uint32_t;
  const std::int64_t total = count * length;
  for (std::int64_t run = 0; run < count; ++run) {
    const Vector<T> copies = splat(from[run * stride]);
    const std::int64_t end = (run + 1) * length;
    std::int64_t i = run * length;
    for (const std::int64_t whole = HWY_MIN(end, total - lanes<T> + 1); i < whole; i += lanes<T>)
      store<T>(copies, to + i);
    if (i < end) store_first<T>(copies, to + i, end - i);
  }
}

RepeatKernel choose_repeat_kernel() { return repeat_elements; }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_repeat_kernel);

RepeatKernel repeat_kernel() { return HWY_DYNAMIC_DISPATCH(choose_repeat_kernel)(); }

}  // namespace kiln::detail::cpu
#endif
