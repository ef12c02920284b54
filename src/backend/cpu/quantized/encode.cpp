// Quantizes values into GGUF's blocks, whose layouts are in core/quantization/block_formats.h.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "core/quantization/block_formats.h"

namespace kiln::detail::cpu {
namespace {

using namespace block_formats;

/// Returns false if `value` is too large for f16.
bool write_half(float value, std::uint8_t* to) {
  const std::uint16_t bits = f16_bits_from(value);
  std::memcpy(to, &bits, sizeof bits);
  return (bits & 0x7FFF) < 0x7C00;
}

/// The nearest f16 that is not below `value`, which is not negative; or infinity.
float half_at_least(float value) {
  const std::uint16_t bits = f16_bits_from(value);
  return from_f16_bits(static_cast<std::uint16_t>(from_f16_bits(bits) < value ? bits + 1 : bits));
}

/// The magnitudes are compared as integers, which vectorizes and puts NaN above infinity.
template <int Count>
float largest_magnitude(const float* values) {
  std::int32_t largest = 0;
  for (int i = 0; i < Count; ++i) largest = std::max(largest, std::bit_cast<std::int32_t>(values[i]) & 0x7FFF'FFFF);
  return std::bit_cast<float>(largest);
}

float reciprocal_or_zero(float scale) { return scale == 0 ? 0 : 1 / scale; }

template <int Count>
void join_nibbles(const std::uint8_t* levels, std::uint8_t* __restrict bytes) {
  for (int i = 0; i < Count; ++i) bytes[i] = static_cast<std::uint8_t>((levels[i] & 15) | (levels[i + Count] << 4));
}

// The blocks of 32 values are computed as Python's gguf package does it: the codes come from the scale before that is
// rounded to f16. Where the reciprocal of a tiny scale overflows, the package's bytes for the codes are all zero.

bool write_block(Q8_0 /*format*/, const float* values, float magnitude, std::uint8_t* __restrict block) {
  const float scale = magnitude / 127;
  const float factor = std::isinf(reciprocal_or_zero(scale)) ? 0 : reciprocal_or_zero(scale);
  for (int i = 0; i < 32; ++i) {
    // Halves round away from zero. The fraction and its double are exact, as adding 0.5 is not.
    const float steps = values[i] * factor;
    const auto whole = static_cast<int>(steps);
    block[2 + i] = static_cast<std::uint8_t>(whole + static_cast<int>(2 * (steps - static_cast<float>(whole))));
  }
  return write_half(scale, block);
}

template <class Format>
  requires(Format::values == 32 && Format::bits < 8)
bool write_block(Format /*format*/, const float* values, float magnitude, std::uint8_t* __restrict block) {
  constexpr int top = (1 << Format::bits) - 1;
  float lowest = 0;
  float scale = 0;
  if constexpr (Format::has_offsets) {
    lowest = std::ranges::min(std::span(values, 32));
    scale = (std::ranges::max(std::span(values, 32)) - lowest) / top;
    if (!write_half(lowest, block + 2)) return false;
  } else {
    scale =
        *std::find_if(values, values + 32, [&](float value) { return std::abs(value) == magnitude; }) / -Format::bias;
  }
  if (!write_half(scale, block)) return false;

  std::uint8_t levels[32] = {};
  if (const float factor = reciprocal_or_zero(scale); !std::isinf(factor)) {
    for (int i = 0; i < 32; ++i) {
      const float raised = (values[i] - lowest) * factor + (Format::has_offsets ? 0.5F : Format::bias + 0.5F);
      levels[i] = static_cast<std::uint8_t>(std::min(static_cast<int>(raised), top));
    }
  }
  join_nibbles<16>(levels, block + Format::bytes - 16);
  if constexpr (Format::bits == 5) {
    std::uint32_t fifths = 0;
    for (int i = 0; i < 32; ++i) fifths |= static_cast<std::uint32_t>(levels[i] >> 4) << i;
    std::memcpy(block + Format::bytes - 20, &fifths, sizeof fifths);
  }
  return true;
}

// In the blocks of 256, each span gets the smallest scale and offset that the block can store and that still cover its
// values. No value is clipped, so each comes back within half of its span's scale.

/// The smallest multiplier of `unit` that reaches `value`, but no more than `most`.
int multiple_reaching(float value, float unit, int most) {
  return unit == 0 ? 0 : std::min(static_cast<int>(std::ceil(value / unit)), most);
}

/// Rounds each value to its nearest level under the scales and offsets that `block` already has.
template <class Format>
void nearest_levels(const float* values, const std::uint8_t* block, std::uint8_t* __restrict levels) {
  constexpr int top = (1 << Format::bits) - 1;
  float scales[Format::values / Format::span];
  float offsets[Format::values / Format::span] = {};
  Format::read_scales(block, scales, offsets);
  for (int span = 0; span < Format::values / Format::span; ++span) {
    const float factor = reciprocal_or_zero(scales[span]);
    for (int i = span * Format::span; i < (span + 1) * Format::span; ++i) {
      const auto level = static_cast<int>((values[i] - offsets[span]) * factor + (Format::bias + 0.5F));
      levels[i] = static_cast<std::uint8_t>(std::clamp(level, 0, top));
    }
  }
}

template <class Format>
  requires(Format::values == 256 && Format::has_offsets)
bool write_block(Format /*format*/, const float* values, float /*magnitude*/, std::uint8_t* __restrict block) {
  const auto span = [&](int s) { return std::span(values + 32 * s, 32); };
  float needed[8];
  for (int s = 0; s < 8; ++s) needed[s] = std::max(0.0F, -std::ranges::min(span(s)));
  const float offset_unit = half_at_least(std::ranges::max(needed) / 63);
  if (!write_half(offset_unit, block + 2)) return false;
  int offsets[8];
  for (int s = 0; s < 8; ++s) {
    offsets[s] = multiple_reaching(needed[s], offset_unit, 63);
    const float width = std::ranges::max(span(s)) + offset_unit * static_cast<float>(offsets[s]);
    needed[s] = std::max(0.0F, width) / ((1 << Format::bits) - 1);
  }
  const float scale_unit = half_at_least(std::ranges::max(needed) / 63);
  if (!write_half(scale_unit, block)) return false;
  for (int s = 0; s < 4; ++s) {
    const int early = multiple_reaching(needed[s], scale_unit, 63);
    const int late = multiple_reaching(needed[s + 4], scale_unit, 63);
    block[4 + s] = static_cast<std::uint8_t>(early | (late >> 4 << 6));
    block[8 + s] = static_cast<std::uint8_t>(offsets[s] | (offsets[s + 4] >> 4 << 6));
    block[12 + s] = static_cast<std::uint8_t>((late & 15) | (offsets[s + 4] << 4));
  }

  std::uint8_t levels[256];
  nearest_levels<Format>(values, block, levels);
  for (int pair = 0; pair < 4; ++pair) join_nibbles<32>(levels + 64 * pair, block + Format::bytes - 128 + 32 * pair);
  if constexpr (Format::bits == 5) {
    std::memset(block + 16, 0, 32);
    for (int s = 0; s < 8; ++s) {
      for (int i = 0; i < 32; ++i) block[16 + i] |= static_cast<std::uint8_t>(levels[32 * s + i] >> 4 << s);
    }
  }
  return true;
}

bool write_block(Q6_K /*format*/, const float* values, float /*magnitude*/, std::uint8_t* __restrict block) {
  // There is one more code below zero than above, and a negative scale gives it to the positive values.
  float needed[16];
  int signs[16];
  for (int s = 0; s < 16; ++s) {
    const float above = std::ranges::max(std::span(values + 16 * s, 16));
    const float below = -std::ranges::min(std::span(values + 16 * s, 16));
    signs[s] = above > below ? -1 : 1;
    needed[s] = std::max({0.0F, std::max(above, below) / 32, std::min(above, below) / 31});
  }
  const float unit = half_at_least(std::ranges::max(needed) / 127);
  if (!write_half(unit, block + 208)) return false;
  for (int s = 0; s < 16; ++s) {
    block[192 + s] = static_cast<std::uint8_t>(signs[s] * multiple_reaching(needed[s], unit, 127));
  }

  std::uint8_t levels[256];
  nearest_levels<Q6_K>(values, block, levels);
  for (int half = 0; half < 2; ++half) {
    const std::uint8_t* own = levels + 128 * half;
    join_nibbles<64>(own, block + 64 * half);
    for (int i = 0; i < 32; ++i) {
      block[128 + 32 * half + i] = static_cast<std::uint8_t>((own[i] >> 4) | (own[i + 32] >> 4 << 2) |
                                                             (own[i + 64] >> 4 << 4) | (own[i + 96] >> 4 << 6));
    }
  }
  return true;
}

template <class Format>
EncodeStatus write_blocks(std::span<const float> values, std::uint8_t* out) {
  std::atomic<bool> fits = true;
  std::atomic<bool> finite = true;
  const auto write_range = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      const float* own = values.data() + i * Format::values;
      const float magnitude = largest_magnitude<Format::values>(own);
      if (!std::isfinite(magnitude)) {
        finite = false;
      } else if (!write_block(Format(), own, magnitude, out + i * Format::bytes)) {
        fits = false;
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
    if constexpr (has_encoder<Format>) {
      if (format.gguf_type == gguf_type) result = write_blocks<Format>(values, reinterpret_cast<std::uint8_t*>(out));
    }
  });
  return result;
}

}  // namespace kiln::detail::cpu
