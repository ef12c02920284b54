#include "backend/cpu/walk.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/repeat.h"
#include "backend/cpu/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

/// Below this many elements a loop beats a call of `memcpy`.
constexpr std::int64_t short_run = 16;

/// Calls `visit(position, length)` for each stretch of the last axis among `count` elements from `begin`.
template <class Visit>
void for_each_run(const Layout& layout, std::int64_t begin, std::int64_t count, const Visit& visit) {
  const int last = layout.rank() - 1;
  std::int64_t indices[max_rank] = {};
  std::int64_t position = layout.offset;
  for (int axis = last; axis >= 0 && begin > 0; --axis) {
    indices[axis] = begin % layout.shape[axis];
    begin /= layout.shape[axis];
    position += indices[axis] * layout.strides[axis];
  }
  const std::int64_t whole = layout.shape[last];
  std::int64_t length = std::min(count, whole - indices[last]);
  visit(position, length);
  position -= indices[last] * layout.strides[last];
  while ((count -= length) > 0) {
    int axis = last - 1;
    for (; ++indices[axis] == layout.shape[axis]; --axis) {
      position -= (indices[axis] - 1) * layout.strides[axis];
      indices[axis] = 0;
    }
    position += layout.strides[axis];
    length = std::min(count, whole);
    visit(position, length);
  }
}

/// For a layout of several axes whose last has a stride of 0.
void read_repeats(const std::uint32_t* elements, const Layout& layout, std::int64_t begin, std::int64_t count,
                  std::uint32_t* to) {
  const RepeatKernel repeat = repeat_kernel();
  const std::int64_t length = layout.shape.back();
  const int axis = layout.rank() - 2;
  while (count > 0) {
    const std::int64_t each = std::min(count, length - begin % length);
    const std::int64_t runs =
        each < length ? 1 : std::min(count / length, layout.shape[axis] - begin / length % layout.shape[axis]);
    repeat(elements + position_of(layout, begin), layout.strides[axis], runs, each, to);
    begin += runs * each;
    count -= runs * each;
    to += runs * each;
  }
}

/// The axis, not the last, along which elements are adjacent; or -1.
int adjacent_axis(const Layout& layout) {
  for (int axis = 0; axis < layout.rank() - 1; ++axis) {
    if (layout.strides[axis] == 1) return axis;
  }
  return -1;
}

}  // namespace

void Walk::read(std::int64_t begin, std::int64_t count, std::byte* to) const {
  visit_size(size_, [&]<class T>(std::type_identity<T>) {
    const auto* elements = reinterpret_cast<const T*>(memory_);
    auto* next = reinterpret_cast<T*>(to);
    const std::int64_t stride = run_stride();
    if constexpr (sizeof(T) == 4) {
      if (stride == 0 && !is_one_run() && run_length() * layout_.shape[layout_.rank() - 2] >= 512) {
        return read_repeats(elements, layout_, begin, count, next);
      }
    }
    if (stride == 0) {
      for_each_run(layout_, begin, count, [&](std::int64_t position, std::int64_t length) {
        next = std::fill_n(next, length, T{elements[position]});
      });
    } else if (stride == 1 && run_length() >= short_run) {
      for_each_run(layout_, begin, count, [&](std::int64_t position, std::int64_t length) {
        next = std::copy_n(elements + position, length, next);
      });
    } else {
      for_each_run(layout_, begin, count, [&](std::int64_t position, std::int64_t length) {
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
    for_each_run(layout_, begin, count, [&](std::int64_t position, std::int64_t length) {
      if (stride == 1 && length >= short_run) {
        std::copy_n(next, length, elements + position);
      } else {
        for (std::int64_t i = 0; i < length; ++i) elements[position + i * stride] = next[i];
      }
      next += length;
    });
  });
}

bool is_transposed(const Array& array) {
  constexpr std::int64_t fits_in_cache = 4096;
  const std::int64_t count = array.layout.count();
  if (count <= fits_in_cache || array.layout.is_contiguous() || array.layout.distinct_count() < count) return false;
  const Layout layout = coalesced(array.layout);
  const int axis = adjacent_axis(layout);
  return axis >= 0 && layout.shape[axis] * layout.shape.back() >= short_run * short_run &&
         std::abs(layout.strides.back()) > 1;
}

void copy_transposed(const Array& array, std::byte* to) {
  const std::int64_t size = element_size(array.dtype);
  const TransposeKernel transpose = transpose_kernel(size);
  const Layout source = coalesced(array.layout);
  const Layout target = row_major(source.shape);
  const int row_axis = adjacent_axis(source);
  const std::int64_t rows = source.shape[row_axis];
  const std::int64_t columns = source.shape.back();

  Axes batch_axes;
  for (int axis = 0; axis < source.rank() - 1; ++axis) {
    if (axis != row_axis) batch_axes.push_back(axis);
  }
  const Layout source_batch = permuted(source, batch_axes);
  const Layout target_batch = permuted(target, batch_axes);

  // Both sides of a tile stay in L1 and use whole cache lines. Where its rows are pages apart on both sides, longer
  // ones gain more from the prefetcher than that. A tile that is cut short one way grows the other way.
  const std::int64_t side = std::min(rows, columns) >= 1024 ? 128 : (size < 4 ? 64 : 32);
  const std::int64_t height = std::min(rows, std::max(side / columns, std::int64_t{1}) * side);
  const std::int64_t width = std::min(columns, std::max(side / rows, std::int64_t{1}) * side);
  const std::int64_t down = ceil_div(rows, height);
  const std::int64_t across = ceil_div(columns, width);
  const std::int64_t from_stride = source.strides.back();
  const std::int64_t to_stride = target.strides[row_axis];

  parallel_ranges(
      source_batch.count() * down * across, ceil_div(16384, height * width), [&](std::int64_t tile, std::int64_t end) {
        while (tile < end) {
          const std::int64_t band = tile / across;
          const std::int64_t row = band % down * height;
          const std::byte* from = array.memory + (position_of(source_batch, band / down) + row) * size;
          std::byte* into = to + (position_of(target_batch, band / down) + row * to_stride) * size;
          for (std::int64_t column = tile % across * width; column < columns && tile < end; column += width, ++tile) {
            transpose(from + column * from_stride * size, from_stride, into + column * size, to_stride,
                      std::min(width, columns - column), std::min(height, rows - row));
          }
        }
      });
}

}  // namespace kiln::detail::cpu
