// The encoders that search for their scales.
#pragma once

#include <cstdint>
#include <span>

#include "backend/cpu/quantized/encoders/rounding_kernels.h"
#include "core/quantization/block_formats.h"

namespace kiln::detail::cpu {

/// Each takes whole blocks of finite values, but no more than `search_values`, and returns false if they are too large.
bool write_searched(block_formats::Q2_K format, std::span<const float> values, std::uint8_t* block);
bool write_searched(block_formats::Q3_K format, std::span<const float> values, std::uint8_t* block);
bool write_searched(block_formats::Q4_K format, std::span<const float> values, std::uint8_t* block);
bool write_searched(block_formats::Q5_K format, std::span<const float> values, std::uint8_t* block);
bool write_searched(block_formats::Q6_K format, std::span<const float> values, std::uint8_t* block);
bool write_searched(block_formats::IQ4_XS format, std::span<const float> values, std::uint8_t* block);
bool write_searched(block_formats::IQ4_NL format, std::span<const float> values, std::uint8_t* blocks);

}  // namespace kiln::detail::cpu
