// Reads and writes arrays of any strides as if they were flat.
//
// An *index* counts elements in row-major order, and a *position* is an element's offset in memory. The other files of
// this folder are the vectorized copies and transposes behind this class, and small helpers that kernels share.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/strided/runs.h"
#include "backend/program.h"

namespace kiln::detail::cpu {

/// An array whose axes are coalesced, so that its runs along the last axis are as long as possible.
class StridedView {
 public:
  explicit StridedView(const Array& array)
      : memory_(array.memory), layout_(coalesced(array.layout)), size_(element_size(array.dtype)) {}

  /// The same view of other memory.
  StridedView in(std::byte* memory) const {
    StridedView view = *this;
    view.memory_ = memory;
    return view;
  }

  const Layout& layout() const { return layout_; }
  bool is_one_run() const { return layout_.rank() == 1; }
  std::int64_t run_length() const { return layout_.shape.back(); }
  std::int64_t run_stride() const { return layout_.strides.back(); }

  std::byte* address(std::int64_t index) const { return memory_ + position_of(layout_, index) * size_; }

  /// These two copy `count` elements, starting at the index `begin`, to or from contiguous memory.
  void read(std::int64_t begin, std::int64_t count, std::byte* to) const;
  void write(std::int64_t begin, std::int64_t count, const std::byte* from) const;

 private:
  std::byte* memory_;
  Layout layout_;
  std::int64_t size_;
};

}  // namespace kiln::detail::cpu
