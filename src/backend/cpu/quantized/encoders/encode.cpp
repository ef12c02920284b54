// Quantizes values into GGUF's blocks: checks that they are finite, and divides them among the threads.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/quantized/encoders/direct_encoders.h"
#include "backend/cpu/quantized/encoders/searching_encoders.h"
#include "core/quantization/block_formats.h"

namespace kiln::detail::cpu {
namespace {

/// The magnitudes are compared as integers, which vectorizes and puts NaN above infinity.
float largest_magnitude(std::span<const float> values) {
  std::int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, std::bit_cast<std::int32_t>(value) & 0x7FFF'FFFF);
  return std::bit_cast<float>(largest);
}

template <class Format>
concept HasSearch =
    requires(std::span<const float> values, std::uint8_t* out) { write_searched(Format(), values, out); };

template <class Format>
EncodeStatus write_blocks(std::span<const float> values, std::uint8_t* out) {
  // The search takes several small blocks at once.
  constexpr int step = HasSearch<Format> ? search_values / Format::values : 1;
  std::atomic<bool> fits = true;
  std::atomic<bool> finite = true;
  const auto write_range = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; i += step) {
      const std::int64_t blocks = std::min<std::int64_t>(step, end - i);
      const std::span own(values.data() + i * Format::values, static_cast<std::size_t>(blocks * Format::values));
      const float magnitude = largest_magnitude(own);
      if (!std::isfinite(magnitude)) {
        finite = false;
      } else if constexpr (HasSearch<Format>) {
        if (!write_searched(Format(), own, out + i * Format::bytes)) fits = false;
      } else {
        if (!write_block(Format(), own.data(), magnitude, out + i * Format::bytes)) fits = false;
      }
    }
  };
  parallel_ranges(std::ssize(values) / Format::values, 4096 / Format::values, write_range);
  if (!finite) return EncodeStatus::not_finite;
  return fits ? EncodeStatus::done : EncodeStatus::beyond_f16;
}

}  // namespace

EncodeStatus CpuBackend::encode(const SchemeFormat& format, std::span<const float> values, std::byte* out) {
  EncodeStatus result = EncodeStatus::done;
  block_formats::for_each([&]<class Format>(Format, const char* /*name*/, std::uint32_t gguf_type) {
    if constexpr (block_formats::has_encoder<Format>) {
      if (format.gguf_type == gguf_type) result = write_blocks<Format>(values, reinterpret_cast<std::uint8_t*>(out));
    }
  });
  return result;
}

}  // namespace kiln::detail::cpu
