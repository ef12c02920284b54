// The quantization schemes, for tests that cover them all.
#pragma once

#include <array>
#include <vector>

#include "kiln/scheme.h"

namespace kiln::test {

inline constexpr std::array integer_schemes = {Scheme::int8_affine(), Scheme::int8_symmetric(), Scheme::int4_affine(),
                                               Scheme::int4_symmetric()};
inline constexpr std::array gguf_schemes = {Scheme::q8_0(), Scheme::q4_0(), Scheme::q4_1(), Scheme::q5_0(),
                                            Scheme::q5_1(), Scheme::q4_k(), Scheme::q5_k(), Scheme::q6_k()};

/// Every format in every grouping, for a matrix whose rows are a multiple of 256 long.
inline std::vector<Scheme> assorted_schemes() {
  std::vector<Scheme> all(gguf_schemes.begin(), gguf_schemes.end());
  for (const Scheme& scheme : integer_schemes) {
    all.insert(all.end(), {scheme, scheme.per_channel(0), scheme.per_channel(-1), scheme.per_block(32)});
  }
  return all;
}

}  // namespace kiln::test
