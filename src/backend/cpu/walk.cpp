#include "backend/cpu/walk.h"

#include <algorithm>

namespace kiln::detail::cpu {
namespace {

/// Below this many elements a loop beats a call of `memcpy`.
constexpr std::int64_t short_run = 16;

/// Calls `visit(position, length)` for each stretch of the last axis among `count` elements from `begin`.
template <class Visit>
void for_each_run(const Layout& layout, std::int64_t begin, std::int64_t count, Visit visit) {
  const int last = layout.rank() - 1;
  if (last == 0) return visit(layout.offset + begin * layout.strides[0], count);
  std::int64_t indices[max_rank] = {};
  std::int64_t position = layout.offset;
  for (int axis = last; axis >= 0 && begin > 0; --axis) {
    const std::int64_t rest = axis > 0 ? quotient_of(begin, layout.shape[axis]) : 0;
    indices[axis] = begin - rest * layout.shape[axis];
    position += indices[axis] * layout.strides[axis];
    begin = rest;
  }
  const std::int64_t whole = layout.shape[last];
  const std::int64_t rows = layout.shape[last - 1];
  const std::int64_t row_stride = layout.strides[last - 1];
  const std::int64_t first = std::min(count, whole - indices[last]);
  visit(position, first);
  count -= first;
  position += row_stride - indices[last] * layout.strides[last];
  // The loop over the next axis keeps its state in registers, which is what short runs spend their time on.
  for (std::int64_t row = indices[last - 1] + 1;; row = 0) {
    for (; row < rows && count >= whole; ++row, count -= whole, position += row_stride) visit(position, whole);
    if (count == 0) return;
    if (row < rows) return visit(position, count);
    position -= rows * row_stride;
    int axis = last - 2;
    for (; ++indices[axis] == layout.shape[axis]; --axis) {
      position -= (indices[axis] - 1) * layout.strides[axis];
      indices[axis] = 0;
    }
    position += layout.strides[axis];
  }
}

}  // namespace

void Walk::read(std::int64_t begin, std::int64_t count, std::byte* to) const {
  visit_size(size_, [&]<class T>(std::type_identity<T>) {
    const auto* elements = reinterpret_cast<const T*>(memory_);
    auto* next = reinterpret_cast<T*>(to);
    const std::int64_t stride = run_stride();
    if (stride == 0) {
      // A store of a fixed length that runs on into the next run costs less than a loop that stops in time.
      constexpr std::int64_t step = 32 / sizeof(T);
      const T* end = next + count;
      for_each_run(layout_, begin, count, [=](std::int64_t position, std::int64_t length) mutable {
        const T element = elements[position];
        if (end - next >= length + step) {
          for (std::int64_t i = 0; i < length; i += step) std::fill_n(next + i, step, element);
        } else {
          std::fill_n(next, length, element);
        }
        next += length;
      });
    } else if (stride == 1 && run_length() >= short_run) {
      for_each_run(layout_, begin, count, [=](std::int64_t position, std::int64_t length) mutable {
        next = std::copy_n(elements + position, length, next);
      });
    } else if (stride == 2 && run_length() >= short_run) {
      // With a constant stride the compiler uses vectors.
      for_each_run(layout_, begin, count, [=](std::int64_t position, std::int64_t length) mutable {
        for (std::int64_t i = 0; i < length; ++i) next[i] = elements[position + 2 * i];
        next += length;
      });
    } else {
      for_each_run(layout_, begin, count, [=](std::int64_t position, std::int64_t length) mutable {
#pragma GCC unroll 4
        for (std::int64_t i = 0; i < length; ++i) *next++ = elements[position + i * stride];
      });
    }
  });
}

void Walk::write(std::int64_t begin, std::int64_t count, const std::byte* from) const {
  visit_size(size_, [&]<class T>(std::type_identity<T>) {
    auto* elements = reinterpret_cast<T*>(memory_);
    const auto* next = reinterpret_cast<const T*>(from);
    const std::int64_t stride = run_stride();
    for_each_run(layout_, begin, count, [=](std::int64_t position, std::int64_t length) mutable {
      if (stride == 1 && length >= short_run) {
        std::copy_n(next, length, elements + position);
      } else {
        for (std::int64_t i = 0; i < length; ++i) elements[position + i * stride] = next[i];
      }
      next += length;
    });
  });
}

}  // namespace kiln::detail::cpu
