// The loops of the functions in simd/math/. docs/accuracy.md has their bounds. Included once for each target.
#if defined(KILN_APPROXIMATE_LOOPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_APPROXIMATE_LOOPS_INL_H
#undef KILN_APPROXIMATE_LOOPS_INL_H
#else
#define KILN_APPROXIMATE_LOOPS_INL_H
#endif

#include <cstdint>

#include "backend/cpu/simd/math/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// The last elements go through the same vector code as the others, so no result depends on its position.
template <class Function, class T, class... Operands>
HWY_INLINE void approximate_all(T* out, std::int64_t count, const Operands*... operands) {
  // The hardware's prefetcher stops at every page, and these loops are too slow to run ahead of it by themselves.
  constexpr std::int64_t ahead = 2048 / sizeof(T);
  std::int64_t i = 0;
  for (; i + lanes<T> <= count; i += lanes<T>) {
    (prefetch(operands, i + ahead), ...);
    store<T>(Function::apply(load(operands + i)...), out + i);
  }
  if (i < count) store_first<T>(Function::apply(load_first(operands + i, count - i, T{1})...), out + i, count - i);
}

template <class Function, class T>
void of_each(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::int64_t count) {
  approximate_all<Function>(static_cast<T*>(out), count, static_cast<const T*>(a));
}

template <class Function, class T>
void of_pairs(void* out, const void* a, const void* b, const void* /*c*/, std::int64_t count) {
  approximate_all<Function>(static_cast<T*>(out), count, static_cast<const T*>(a), static_cast<const T*>(b));
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
