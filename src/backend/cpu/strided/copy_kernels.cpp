// Copies between strided and contiguous memory, mostly in plain loops that the compiler vectorizes for each target.
#include "backend/cpu/strided/copy_kernels.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "backend/cpu/simd/highway_config.h"
#include "backend/cpu/strided/runs.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/strided/copy_kernels.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>

#include "backend/cpu/simd/vector-inl.h"
#include "backend/cpu/strided/elements.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// Copies a layout whose last axis is broadcast. It stores `Bytes` at a time and may overshoot into the next run, which
/// overwrites the excess. That is cheaper than an exact tail loop.
template <std::size_t Bytes, class T>
HWY_INLINE void repeat_each(const T* elements, const Layout& layout, std::int64_t begin, std::int64_t count, T* next) {
  using Part = hn::CappedTag<T, Bytes / sizeof(T)>;
  constexpr auto step = static_cast<std::int64_t>(hn::MaxLanes(Part()));
  const T* end = next + count;
  for_each_run(layout, begin, count, [=, &next](std::int64_t position, std::int64_t length) HWY_ATTR {
    const T element = elements[position];
    if (end - next >= length + step) {
      hn::StoreU(hn::Set(Part(), element), Part(), next);
      for (std::int64_t i = step; i < length; i += step) hn::StoreU(hn::Set(Part(), element), Part(), next + i);
    } else {
      std::fill_n(next, length, element);
    }
    next += length;
  });
}

/// Copies a vector that is broadcast along a last axis of `Times`, in a loop that the compiler vectorizes.
template <int Times, class T>
HWY_INLINE void repeat_adjacent(const T* __restrict from, std::int64_t begin, std::int64_t count, T* __restrict to) {
  for (; count > 0 && begin % Times != 0; --count) *to++ = from[begin++ / Times];
  from += begin / Times;
  for (std::int64_t i = 0; i < count / Times; ++i) {
    for (int k = 0; k < Times; ++k) to[i * Times + k] = from[i];
  }
  for (std::int64_t i = count / Times * Times; i < count; ++i) to[i] = from[count / Times];
}

/// The compiler vectorizes this loop.
template <int Stride, class T>
HWY_INLINE void copy_stepped(const T* __restrict from, std::int64_t length, T* __restrict to) {
  for (std::int64_t i = 0; i < length; ++i) to[i] = from[i * Stride];
}

/// `copy_stepped<2>`, which reads the parts of complex numbers. It needs fewer shuffles than the compiler emits.
template <class T>
HWY_INLINE void copy_every_other(const T* __restrict from, std::int64_t length, T* __restrict to) {
  std::int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (sizeof(T) >= 4) {
    const hn::ScalableTag<T> tag;
    const auto step = static_cast<std::int64_t>(hn::Lanes(tag));
    // The element after the last may not exist, so the last is left to the loop below.
    for (; i + step < length; i += step) {
      hn::StoreU(hn::ConcatEven(tag, hn::LoadU(tag, from + 2 * i + step), hn::LoadU(tag, from + 2 * i)), tag, to + i);
    }
  }
#endif
  copy_stepped<2>(from + 2 * i, length - i, to + i);
}

template <class T>
HWY_INLINE void copy_strided(const T* __restrict from, std::int64_t stride, std::int64_t length, T* __restrict to) {
  constexpr std::int64_t block = cache_line / sizeof(T);
  std::int64_t i = 0;
  for (; i + block <= length; i += block) {
    for (std::int64_t line = 0; line < 2; ++line) prefetch(from, (i + 16 * block + line * block / 2) * stride);
    for (std::int64_t j = i; j < i + block; ++j) to[j] = from[j * stride];
  }
  for (; i < length; ++i) to[i] = from[i * stride];
}

template <class T>
HWY_FLATTEN void read_elements(const void* memory, const Layout& layout, std::int64_t begin, std::int64_t count,
                               void* to) {
  const auto* elements = static_cast<const T*>(memory);
  auto* next = static_cast<T*>(to);
  const std::int64_t stride = layout.strides.back();
  const std::int64_t run = layout.shape.back();
  if (stride == 0 && layout.rank() == 2 && layout.strides[0] == 1) {
    if (run == 2) return repeat_adjacent<2>(elements + layout.offset, begin, count, next);
    if (run == 3) return repeat_adjacent<3>(elements + layout.offset, begin, count, next);
    if (run == 4) return repeat_adjacent<4>(elements + layout.offset, begin, count, next);
  }
  if (stride == 0) {
    return run * std::int64_t{sizeof(T)} <= 16 ? repeat_each<16>(elements, layout, begin, count, next)
                                               : repeat_each<64>(elements, layout, begin, count, next);
  }
  if (run < short_run) {
    return for_each_run(layout, begin, count, [=, &next](std::int64_t position, std::int64_t length) HWY_ATTR {
      for (std::int64_t i = 0; i < short_run && i < length; ++i) *next++ = elements[position + i * stride];
    });
  }
  for_each_run(layout, begin, count, [=, &next](std::int64_t position, std::int64_t length) HWY_ATTR {
    // The usual steps are those of a reversed axis, and of pairs, colours or coordinates.
    const T* first = elements + position;
    // clang-format off
    switch (stride) {
      case 1: std::copy_n(first, length, next); break;
      case -1: copy_stepped<-1>(first, length, next); break;
      case 2: copy_every_other(first, length, next); break;
      case 3: copy_stepped<3>(first, length, next); break;
      case 4: copy_stepped<4>(first, length, next); break;
      default: copy_strided(first, stride, length, next);
    }
    // clang-format on
    next += length;
  });
}

ReadKernel choose_read_kernel(std::int64_t element_size) {
  ReadKernel kernel = nullptr;
  visit_size(element_size, [&]<class T>(std::type_identity<T>) { kernel = read_elements<T>; });
  return kernel;
}

void copy_non_temporal(std::byte* to, const std::byte* from, std::int64_t bytes) {
  const auto to_next_line = static_cast<std::int64_t>(-reinterpret_cast<std::uintptr_t>(to) % cache_line);
  const std::int64_t head = HWY_MIN(to_next_line, bytes);
  const std::int64_t tail = bytes - (bytes - head) % cache_line;
  if (head > 0) std::memcpy(to, from, static_cast<std::size_t>(head));
  for (std::int64_t i = head; i < tail; i += std::int64_t{sizeof(Vector<float>)}) {
    hn::Stream(load(reinterpret_cast<const float*>(from + i)), Tag<float>(), reinterpret_cast<float*>(to + i));
  }
  if (tail < bytes) std::memcpy(to + tail, from + tail, static_cast<std::size_t>(bytes - tail));
}

StreamingCopy choose_streaming_copy() { return copy_non_temporal; }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_read_kernel);
HWY_EXPORT(choose_streaming_copy);

ReadKernel read_kernel(std::int64_t element_size) { return HWY_DYNAMIC_DISPATCH(choose_read_kernel)(element_size); }

StreamingCopy streaming_copy() { return HWY_DYNAMIC_DISPATCH(choose_streaming_copy)(); }

void finish_streaming() { hwy::FlushStream(); }

}  // namespace kiln::detail::cpu
#endif
