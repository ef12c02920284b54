// The bytes of a device's memory that a kernel reads or writes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/program.h"

namespace kiln::detail::gpu {

struct Extent {
  /// `count` adjacent elements, or none if the address is null.
  Extent(const void* first, std::int64_t count, DType dtype = DType::u8)
      : begin(static_cast<const std::byte*>(first)),
        end(first == nullptr ? begin : begin + count * element_size(dtype)) {}

  /// Spans an array from its lowest element to its highest. The elements of a quantized array are its codes.
  explicit Extent(const Array& array);

  const std::byte* begin;
  const std::byte* end;
  /// Some of the bytes between the two belong to other elements.
  bool has_gaps = false;
};

}  // namespace kiln::detail::gpu
