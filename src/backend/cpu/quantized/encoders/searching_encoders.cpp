// For each format, says where the search should look, and writes what it finds in the format's layout.
#include "backend/cpu/quantized/encoders/searching_encoders.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backend/cpu/quantized/encoders/field_writers.h"
#include "backend/cpu/quantized/encoders/scale_search.h"

namespace kiln::detail::cpu {
namespace {

using namespace block_formats;

/// The index of IQ4's nearest code, in the positions of `CodeSet::nearest`. The codes are integers, so the points
/// halfway between them fall on the borders of those positions.
constexpr auto nearest_iq4_indices = [] {
  std::array<std::uint8_t, 512> indices = {};
  for (int position = 0; position < 512; ++position) {
    const int doubled = position - static_cast<int>(CodeSet::table_origin);
    for (int i = 1; i < 16; ++i) {
      if (doubled >= iq4_codes[i - 1] + iq4_codes[i]) ++indices[position];
    }
  }
  return indices;
}();

constexpr auto nearest_iq4_codes = [] {
  std::array<float, 512> codes = {};
  for (int position = 0; position < 512; ++position) codes[position] = iq4_codes[nearest_iq4_indices[position]];
  return codes;
}();

constexpr CodeSet iq4_code_set = {iq4_codes.front(), iq4_codes.back(), nearest_iq4_codes.data()};

template <class Format>
constexpr CodeSet code_set_of() {
  if (is_one_of<Format, IQ4_NL, IQ4_XS>) return iq4_code_set;
  return {-Format::bias, (1 << Format::bits) - 1 - Format::bias};
}

template <class Format>
constexpr SearchPlan plan_for(int lowest_multiple, int highest_multiple, Trials overshoots) {
  return {Format::span, code_set_of<Format>(), Format::has_offsets, lowest_multiple, highest_multiple, overshoots};
}

// With few codes it pays to clip the extreme values. With many, it pays to give up some codes for a scale that happens
// to suit the values.
constexpr SearchPlan q2_k_plan = plan_for<Q2_K>(0, 15, {0, 0.7F, 3});
constexpr SearchPlan q3_k_plan = plan_for<Q3_K>(-32, 31, {-1, 0.8F, 5});
constexpr SearchPlan q4_k_plan = plan_for<Q4_K>(0, 63, {-0.7F, 0.6F, 4});
constexpr SearchPlan q5_k_plan = plan_for<Q5_K>(0, 63, {-0.9F, 0.4F, 4});
constexpr SearchPlan q6_k_plan = plan_for<Q6_K>(-128, 127, {-7, 0.6F, 16});
constexpr SearchPlan iq4_plan = plan_for<IQ4_XS>(-32, 31, {-25, 12, 7});

/// Rounds each value to its nearest level under the scales and offsets that `block` already has. For IQ4, it gives the
/// indices of the codes instead.
template <class Format>
std::array<std::uint8_t, Format::values> nearest_levels(const float* values, const std::uint8_t* block) {
  constexpr CodeSet codes = code_set_of<Format>();
  float scales[Format::values / Format::span];
  float offsets[Format::values / Format::span] = {};
  Format::read_scales(block, scales, offsets);
  std::array<std::uint8_t, Format::values> levels;
  for (int span = 0; span < Format::values / Format::span; ++span) {
    const float factor = reciprocal_or_zero(scales[span]);
    for (int i = span * Format::span; i < (span + 1) * Format::span; ++i) {
      const float steps = std::min(std::max((values[i] - offsets[span]) * factor, codes.lowest), codes.highest);
      if constexpr (is_one_of<Format, IQ4_NL, IQ4_XS>) {
        levels[i] = nearest_iq4_indices[static_cast<int>(2 * steps + CodeSet::table_origin)];
      } else {
        levels[i] = static_cast<std::uint8_t>(static_cast<int>(steps + (Format::bias + 0.5F)));
      }
    }
  }
  return levels;
}

template <class Format>
bool write_q4_k_or_q5_k(const float* values, const SearchPlan& plan, std::uint8_t* block) {
  const auto [scale_unit, offset_unit, scales, offsets] = search_block(values, plan);
  if (!write_half(scale_unit, block) || !write_half(offset_unit, block + 2)) return false;
  for (int s = 0; s < 4; ++s) {
    block[4 + s] = static_cast<std::uint8_t>(scales[s] | (scales[s + 4] >> 4 << 6));
    block[8 + s] = static_cast<std::uint8_t>(offsets[s] | (offsets[s + 4] >> 4 << 6));
    block[12 + s] = static_cast<std::uint8_t>((scales[s + 4] & 15) | (offsets[s + 4] << 4));
  }
  const auto levels = nearest_levels<Format>(values, block);
  for (int pair = 0; pair < 4; ++pair) join_nibbles<32>(&levels[64 * pair], block + Format::bytes - 128 + 32 * pair);
  if constexpr (Format::bits == 5) join_bits(levels.data(), 4, block + 16);
  return true;
}

}  // namespace

bool write_searched(Q2_K /*format*/, std::span<const float> values, std::uint8_t* block) {
  const auto [scale_unit, offset_unit, scales, offsets] = search_block(values.data(), q2_k_plan);
  if (!write_half(scale_unit, block + 80) || !write_half(offset_unit, block + 82)) return false;
  for (int s = 0; s < 16; ++s) block[s] = static_cast<std::uint8_t>(scales[s] | (offsets[s] << 4));
  join_bit_pairs(nearest_levels<Q2_K>(values.data(), block).data(), 0, block + 16);
  return true;
}

bool write_searched(Q3_K /*format*/, std::span<const float> values, std::uint8_t* block) {
  const SearchedBlock found = search_block(values.data(), q3_k_plan);
  if (!write_half(found.scale_unit, block + 108)) return false;
  std::memset(block + 96, 0, 12);
  for (int s = 0; s < 16; ++s) {
    const int raised = found.scales[s] + 32;
    block[96 + s % 8] |= static_cast<std::uint8_t>((raised & 15) << (s / 8 * 4));
    block[104 + s % 4] |= static_cast<std::uint8_t>(raised >> 4 << (s / 4 * 2));
  }
  const auto levels = nearest_levels<Q3_K>(values.data(), block);
  join_bits(levels.data(), 2, block);
  join_bit_pairs(levels.data(), 0, block + 32);
  return true;
}

bool write_searched(Q4_K /*format*/, std::span<const float> values, std::uint8_t* block) {
  return write_q4_k_or_q5_k<Q4_K>(values.data(), q4_k_plan, block);
}

bool write_searched(Q5_K /*format*/, std::span<const float> values, std::uint8_t* block) {
  return write_q4_k_or_q5_k<Q5_K>(values.data(), q5_k_plan, block);
}

bool write_searched(Q6_K /*format*/, std::span<const float> values, std::uint8_t* block) {
  const SearchedBlock found = search_block(values.data(), q6_k_plan);
  if (!write_half(found.scale_unit, block + 208)) return false;
  for (int s = 0; s < 16; ++s) block[192 + s] = static_cast<std::uint8_t>(found.scales[s]);
  const auto levels = nearest_levels<Q6_K>(values.data(), block);
  for (int half = 0; half < 2; ++half) join_nibbles<64>(&levels[128 * half], block + 64 * half);
  join_bit_pairs(levels.data(), 4, block + 128);
  return true;
}

bool write_searched(IQ4_XS /*format*/, std::span<const float> values, std::uint8_t* block) {
  const SearchedBlock found = search_block(values.data(), iq4_plan);
  if (!write_half(found.scale_unit, block)) return false;
  std::memset(block + 2, 0, 6);
  for (int s = 0; s < 8; ++s) {
    const int raised = found.scales[s] + 32;
    block[2 + s / 4] |= static_cast<std::uint8_t>(raised >> 4 << (s % 4 * 2));
    block[4 + s / 2] |= static_cast<std::uint8_t>((raised & 15) << (s % 2 * 4));
  }
  const auto indices = nearest_levels<IQ4_XS>(values.data(), block);
  for (int s = 0; s < 8; ++s) join_nibbles<16>(&indices[32 * s], block + 8 + 16 * s);
  return true;
}

bool write_searched(IQ4_NL /*format*/, std::span<const float> values, std::uint8_t* blocks) {
  std::array<float, search_values> padded = {};
  std::ranges::copy(values, padded.begin());
  const ForEachSpan scales = search_scales(padded.data(), iq4_plan);
  for (int i = 0; i < std::ssize(values) / IQ4_NL::values; ++i) {
    std::uint8_t* block = blocks + i * IQ4_NL::bytes;
    if (!write_half(scales[i], block)) return false;
    join_nibbles<16>(nearest_levels<IQ4_NL>(&padded[i * IQ4_NL::values], block).data(), block + 2);
  }
  return true;
}

}  // namespace kiln::detail::cpu
