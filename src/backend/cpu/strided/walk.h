// Reads and writes arrays of any strides as if they were flat.
//
// An *index* counts elements in row-major order, and a *position* is an element's offset in memory. The other files of
// this folder are the vectorized copies and transposes behind this class, and small helpers that kernels share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "backend/program.h"

namespace kiln::detail::cpu {

/// Calls `visitor` with the `std::type_identity` of an unsigned integer of `size` bytes.
template <class Visitor>
void visit_size(std::int64_t size, const Visitor& visitor) {
  if (size == 4) return visitor(std::type_identity<std::uint32_t>{});
  if (size == 8) return visitor(std::type_identity<std::uint64_t>{});
  if (size == 2) return visitor(std::type_identity<std::uint16_t>{});
  return visitor(std::type_identity<std::uint8_t>{});
}

/// `a / b` for numbers that are not negative. Older x86 cores divide 32-bit numbers three times as fast as 64-bit ones.
inline std::int64_t quotient_of(std::int64_t a, std::int64_t b) {
  return (a | b) >> 32 == 0 ? static_cast<std::uint32_t>(a) / static_cast<std::uint32_t>(b) : a / b;
}

/// The position in `layout` of the element with the given row-major index.
inline std::int64_t position_of(const Layout& layout, std::int64_t index) {
  std::int64_t position = layout.offset;
  for (int axis = layout.rank() - 1; axis > 0; --axis) {
    const std::int64_t size = layout.shape[axis];
    const std::int64_t quotient = quotient_of(index, size);
    position += (index - quotient * size) * layout.strides[axis];
    index = quotient;
  }
  return layout.rank() > 0 ? position + index * layout.strides[0] : position;
}

/// An array whose axes are coalesced, so that its runs along the last axis are as long as possible.
class Walk {
 public:
  explicit Walk(const Array& array)
      : memory_(array.memory), layout_(coalesced(array.layout)), size_(element_size(array.dtype)) {}
  /// A view that repeats one element of `size` bytes `count` times.
  Walk(std::byte* element, std::int64_t size, std::int64_t count) : memory_(element), size_(size) {
    layout_.add_axis(count, 0);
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
