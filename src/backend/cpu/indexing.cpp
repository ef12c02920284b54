// Gather and scatter.
#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/runner.h"
#include "backend/cpu/thread_pool.h"
#include "backend/cpu/walk.h"

namespace kiln::detail::cpu {
namespace {

/// Pairs each element of `indices`, in row-major order, with the position in another array that it selects.
class Selection {
 public:
  Selection(const Array& indices, const Layout& selected, int axis)
      : indices_(reinterpret_cast<const std::int64_t*>(indices.memory)),
        index_layout_(coalesced(indices.layout)),
        axis_size_(selected.shape[axis]),
        axis_stride_(selected.strides[axis]) {
    Layout base = {indices.layout.shape, selected.strides, selected.offset};
    base.strides[axis] = 0;
    base_layout_ = coalesced(base);
  }

  /// Both layouts step evenly through a run of this many elements.
  std::int64_t run_length() const { return std::min(index_layout_.shape.back(), base_layout_.shape.back()); }

  /// A run has one index, and selects adjacent elements.
  bool selects_whole_runs() const { return index_layout_.strides.back() == 0 && base_layout_.strides.back() == 1; }

  std::int64_t position(std::int64_t element) const {
    return position_of(base_layout_, element) + offset_of(indices_[position_of(index_layout_, element)]);
  }

  /// Calls `visit(element, position)` for `count` elements from `first`, all within one run.
  template <class Visit>
  void for_each(std::int64_t first, std::int64_t count, const Visit& visit) const {
    const std::int64_t* index = indices_ + position_of(index_layout_, first);
    const std::int64_t base = position_of(base_layout_, first);
    const std::int64_t index_stride = index_layout_.strides.back();
    const std::int64_t base_stride = base_layout_.strides.back();
    for (std::int64_t i = 0; i < count; ++i) {
      visit(first + i, base + i * base_stride + offset_of(index[i * index_stride]));
    }
  }

 private:
  std::int64_t offset_of(std::int64_t index) const { return (index < 0 ? index + axis_size_ : index) * axis_stride_; }

  const std::int64_t* indices_;
  Layout index_layout_;
  Layout base_layout_;
  std::int64_t axis_size_;
  std::int64_t axis_stride_;
};

/// Runs that are chosen at random miss every cache, and the hardware's prefetcher needs many lines to catch on.
void prefetch_start(const void* run, std::int64_t bytes) {
  for (std::int64_t offset = 0; offset < std::min<std::int64_t>(bytes, 1024); offset += 64) {
    __builtin_prefetch(static_cast<const std::byte*>(run) + offset);
  }
}

// On one thread, so that repeated indices add up in a fixed order.
template <class T>
void scatter_add_as(const Array& values, const Selection& selection, const Array& out) {
  const Walk walk(values);
  const std::int64_t run = std::min(selection.run_length(), walk.run_length());
  auto* sums = reinterpret_cast<T*>(out.memory);
  for (std::int64_t first = 0, count = values.layout.count(); first < count; first += run) {
    const auto* from = reinterpret_cast<const T*>(walk.address(first));
    selection.for_each(first, run, [&, stride = walk.run_stride()](std::int64_t element, std::int64_t position) {
      sums[position] += from[(element - first) * stride];
    });
  }
}

}  // namespace

void CpuBackend::gather(const Array& source, int axis, const Array& indices, std::byte* out) {
  const Selection selection(indices, source.layout, axis);
  const std::int64_t run = selection.run_length();
  const std::int64_t size = element_size(source.dtype);
  const std::int64_t grain = selection.selects_whole_runs() ? 4 * elementwise_grain / size : elementwise_grain;
  visit_size(size, [&]<class T>(std::type_identity<T>) {
    const auto* from = reinterpret_cast<const T*>(source.memory);
    auto* to = reinterpret_cast<T*>(out);
    parallel_ranges(indices.layout.count(), grain, [&](std::int64_t first, std::int64_t end) {
      for (std::int64_t count = run - first % run; first < end; first += count, count = run) {
        count = std::min(count, end - first);
        if (selection.selects_whole_runs()) {
          if (first + count + run < end) prefetch_start(from + selection.position(first + count + run), run * size);
          std::copy_n(from + selection.position(first), count, to + first);
        } else {
          selection.for_each(first, count,
                             [&](std::int64_t element, std::int64_t position) { to[element] = from[position]; });
        }
      }
    });
  });
}

void CpuBackend::scatter_add(const Array& values, int axis, const Array& indices, const Array& out) {
  const auto scatter = values.dtype == DType::f32 ? scatter_add_as<float> : scatter_add_as<double>;
  scatter(values, Selection(indices, out.layout, axis), out);
}

}  // namespace kiln::detail::cpu
