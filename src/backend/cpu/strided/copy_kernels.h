// Vectorized copies: from any layout to contiguous memory, and with non-temporal stores.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/shape/layout.h"

namespace kiln::detail::cpu {

/// Copies `count` elements of a coalesced layout, starting at the row-major index `begin`, to contiguous memory.
using ReadKernel = void (*)(const void* memory, const Layout& layout, std::int64_t begin, std::int64_t count, void* to);
ReadKernel read_kernel(std::int64_t element_size);

/// A `memcpy` that writes whole cache lines with non-temporal stores, which saves reading those lines first.
using StreamingCopy = void (*)(std::byte* to, const std::byte* from, std::int64_t bytes);
StreamingCopy streaming_copy();

/// Orders this thread's non-temporal stores before its later stores, so that other threads will see them.
void finish_streaming();

/// A result of this size would leave the caches before it is read, so it is worth writing with non-temporal stores.
inline constexpr std::int64_t streamed_result_bytes = std::int64_t{16} << 20;

}  // namespace kiln::detail::cpu
