// Reading and writing an array of any layout by row-major index.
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

/// For numbers that are not negative. Older x86 cores divide 32 bits three times as fast as 64.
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

/// An array with as few axes as its strides allow, so that its runs are as long as can be.
class Walk {
 public:
  explicit Walk(const Array& array)
      : memory_(array.memory), layout_(coalesced(array.layout)), size_(element_size(array.dtype)) {}
  /// One element, `count` times.
  Walk(std::byte* element, std::int64_t size, std::int64_t count) : memory_(element), size_(size) {
    layout_.add_axis(count, 0);
  }

  const Layout& layout() const { return layout_; }
  bool is_one_run() const { return layout_.rank() == 1; }
  std::int64_t run_length() const { return layout_.shape.back(); }
  std::int64_t run_stride() const { return layout_.strides.back(); }

  std::byte* address(std::int64_t index) const { return memory_ + position_of(layout_, index) * size_; }

  /// Copies `count` elements, from index `begin` on, to or from contiguous memory.
  void read(std::int64_t begin, std::int64_t count, std::byte* to) const;
  void write(std::int64_t begin, std::int64_t count, const std::byte* from) const;

 private:
  std::byte* memory_;
  Layout layout_;
  std::int64_t size_;
};

}  // namespace kiln::detail::cpu
