// What a back end's random primitive draws.
#pragma once

#include <cstdint>

namespace kiln::detail {

enum class Distribution : std::uint8_t { bits, uniform, normal };

/// One step of a generator yields this many bytes.
inline constexpr std::int64_t random_block_bytes = 16;

}  // namespace kiln::detail
