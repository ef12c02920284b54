#include "backend/cpu/walk.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "backend/cpu/kernels/kernels.h"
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
  return axis >= 0 && layout.shape[axis] >= short_run && layout.shape.back() >= short_run &&
         std::abs(layout.strides.back()) >= short_run;
}

void copy_transposed(const Array& array, std::byte* to) {
  const std::int64_t size = element_size(array.dtype);
  const std::int64_t tile = size < 4 ? 64 : 32;  // both sides of a tile stay in L1, and use whole cache lines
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
  const std::int64_t bands = ceil_div(rows, tile);

  const std::int64_t grain = ceil_div(16384, tile * columns);
  parallel_ranges(source_batch.count() * bands, grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t band = begin; band < end; ++band) {
      const std::int64_t row = band % bands * tile;
      const std::int64_t from = position_of(source_batch, band / bands) + row;
      const std::int64_t into = position_of(target_batch, band / bands) + row * target.strides[row_axis];
      for (std::int64_t column = 0; column < columns; column += tile) {
        transpose(array.memory + (from + column * source.strides.back()) * size, source.strides.back(),
                  to + (into + column) * size, target.strides[row_axis], std::min(tile, columns - column),
                  std::min(tile, rows - row));
      }
    }
  });
}

}  // namespace kiln::detail::cpu
