// The codebooks of the IQ1, IQ2 and IQ3 formats, which GGUF calls grids.
#pragma once

#include <array>
#include <cstdint>

namespace kiln::detail::block_formats {

// An entry holds the magnitudes of eight or four codes, a byte for each, from its lowest byte up.
extern const std::array<std::uint64_t, 256> iq2_xxs_grid;
extern const std::array<std::uint64_t, 512> iq2_xs_grid;
extern const std::array<std::uint64_t, 1024> iq2_s_grid;
extern const std::array<std::uint32_t, 256> iq3_xxs_grid;
extern const std::array<std::uint32_t, 512> iq3_s_grid;

/// The bytes of these entries are 0, 8 and 16, for the points -1, 0 and 1.
extern const std::array<std::uint64_t, 2048> iq1_grid;

}  // namespace kiln::detail::block_formats
