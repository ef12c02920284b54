// Decodes a quantized array of any layout, or selected elements of it, to f32 values or to integer codes.
#include "backend/cpu/quantized/decode.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/quantized/unpack_kernels.h"
#include "backend/cpu/strided/index_range.h"
#include "backend/cpu/strided/strided_view.h"
#include "backend/cpu/strided/transpose_kernels.h"
#include "core/quantization/scheme.h"

namespace kiln::detail::cpu {
namespace {

constexpr std::int64_t decode_grain = 16384;

/// Decodes evenly spaced elements: to their values if `T` is float, and to their codes if it is a byte.
template <class T>
class LineDecoder {
 public:
  explicit LineDecoder(const Array& array) : array_(array), kernels_(unpack_kernels(array)) {}

  void operator()(std::int64_t position, std::int64_t stride, std::int64_t count, T* out) const {
    if (stride == 1) return adjacent(position, count, out);
    if (stride == 0) {
      adjacent(position, 1, out);
      std::fill_n(out + 1, count - 1, T{*out});
      return;
    }
    // For a small stride, decoding the elements in between as well costs less than one call for each element.
    constexpr std::int64_t stretch = 1024;
    const std::int64_t most = std::abs(stride) <= 64 ? stretch / std::abs(stride) : 1;
    T all[stretch];
    for (std::int64_t done = 0; done < count; done += most) {
      const std::int64_t part = std::min(most, count - done);
      const std::int64_t reach = (part - 1) * stride;
      const std::int64_t before = std::max<std::int64_t>(-reach, 0);
      adjacent(position + done * stride - before, std::abs(reach) + 1, all);
      for (std::int64_t i = 0; i < part; ++i) out[done + i] = all[before + i * stride];
    }
  }

 private:
  void adjacent(std::int64_t position, std::int64_t count, T* out) const {
    if constexpr (std::is_same_v<T, float>) {
      kernels_.widen(array_, position, count, out);
    } else {
      kernels_.levels(array_, position, count, out);
      const int bias = array_.quantization->format.bias;
      for (std::int64_t i = 0; i < count; ++i) out[i] = static_cast<T>(out[i] - bias);
    }
  }

  const Array& array_;
  UnpackKernels kernels_;
};

/// Divides `total` elements among threads, and calls `task(first, count)` for ranges that each lie within one row of
/// `length` elements.
template <class Task>
void parallel_lines(std::int64_t total, std::int64_t length, const Task& task) {
  parallel_ranges(total, decode_grain, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t count = 0; first < end; first += count) {
      count = std::min(length - first % length, end - first);
      task(first, count);
    }
  });
}

/// Decodes and transposes tile by tile, for a layout whose smallest stride is along `near`, which is not its last axis.
template <class T>
void decode_tiles(const LineDecoder<T>& read, const Layout& source, int near, T* out) {
  // A tile's height is that of the largest quantized block, and the whole tile fits in L1.
  constexpr std::int64_t height = 256;
  constexpr std::int64_t width = 32;
  const TransposeKernel transpose = transpose_kernel(sizeof(T));
  const Layout target = row_major(source.shape);
  const auto corners_of = [&](Layout layout) {
    for (const auto& [axis, side] : {std::pair(near, height), std::pair(layout.rank() - 1, width)}) {
      layout.shape[axis] = ceil_div(layout.shape[axis], side);
      layout.strides[axis] *= side;
    }
    return layout;
  };
  const Layout source_corners = corners_of(source);
  const Layout target_corners = corners_of(target);
  const std::int64_t area = std::min(height, source.shape[near]) * std::min(width, source.shape.back());
  parallel_ranges(source_corners.count(), ceil_div(decode_grain, area), [&](std::int64_t begin, std::int64_t end) {
    const Scratch<T> tile(width * height);
    for (std::int64_t number = begin; number < end; ++number) {
      const std::int64_t from = position_of(source_corners, number);
      const std::int64_t to = position_of(target_corners, number);
      const std::int64_t rows = std::min(height, source.shape[near] - to / target.strides[near] % source.shape[near]);
      const std::int64_t columns = std::min(width, source.shape.back() - to % source.shape.back());
      for (std::int64_t column = 0; column < columns; ++column) {
        read(from + column * source.strides.back(), source.strides[near], rows, tile.data() + column * height);
      }
      transpose(tile.data(), height, out + to, target.strides[near], columns, rows);
    }
  });
}

template <class T>
void decode_as(const Array& x, T* out) {
  const LineDecoder<T> read(x);
  const Layout layout = coalesced(x.layout);
  int near = layout.rank() - 1;
  for (int axis = 0; axis < layout.rank() - 1; ++axis) {
    if (layout.strides[axis] != 0 && std::abs(layout.strides[axis]) < std::abs(layout.strides[near])) near = axis;
  }
  if (near != layout.rank() - 1) return decode_tiles(read, layout, near, out);
  parallel_lines(layout.count(), layout.shape.back(), [&](std::int64_t first, std::int64_t count) {
    read(position_of(layout, first), layout.strides.back(), count, out + first);
  });
}

}  // namespace

void CpuBackend::decode(const Array& x, DType dtype, std::byte* out) {
  if (dtype == DType::f32) return decode_as(x, reinterpret_cast<float*>(out));
  decode_as(x, reinterpret_cast<std::uint8_t*>(out));
}

bool gather_quantized(const Array& source, const IndexArray& indices, float* out) {
  std::array layouts = {indices.array.layout,
                        Layout{indices.array.layout.shape, source.layout.strides, source.layout.offset}};
  const Layout& index_layout = layouts[0];
  Layout& base = layouts[1];
  base.strides[indices.axis] = 0;
  coalesce_together(layouts, 1);
  const IndexRange range(indices, source.layout);
  const auto* index_data = reinterpret_cast<const std::int64_t*>(indices.array.memory);
  const LineDecoder<float> read(source);

  std::atomic<bool> in_range = true;
  const std::int64_t with_one_index = index_layout.strides.back() == 0 ? base.shape.back() : 1;
  parallel_lines(base.count(), with_one_index, [&](std::int64_t first, std::int64_t count) {
    std::int64_t index = index_data[position_of(index_layout, first)];
    if (range.resolve(index)) {
      read(position_of(base, first) + index * source.layout.strides[indices.axis], base.strides.back(), count,
           out + first);
    } else {
      in_range = false;
    }
  });
  return in_range;
}

}  // namespace kiln::detail::cpu
