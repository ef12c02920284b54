// The circumstances under which a line runs.
#pragma once

#include <cstdint>
#include <vector>

#include "kiln/dtype.h"

namespace kiln::differential {

enum class Scale : std::uint8_t { empty, one, small, deferred, threaded };

/// How an input lies in memory. `pending` is an expression that has not run, `borrowed` is libtorch's memory, and
/// `mixed` picks one of the others for each input.
enum class Arrangement : std::uint8_t {
  contiguous,
  permuted,
  flipped,
  offset,
  stepped,
  broadcast,
  pending,
  borrowed,
  mixed
};

/// `many` replaces a quarter of the elements with NaN, infinities and zero, or with extreme integers.
enum class Specials : std::uint8_t { none, few_infinities, few_nans, many };

struct Trial {
  DType dtype = DType::f32;
  Scale scale = Scale::small;
  Arrangement arrangement = Arrangement::contiguous;
  Specials specials = Specials::none;
  bool reference_only = false;
  bool second_gradient = false;
};

/// The trials for values of `dtypes`, all of one kind, cheapest first. `seed` varies what only some lines get.
std::vector<Trial> trials_for(const std::vector<DType>& dtypes, std::uint64_t seed);

const char* name_of(Arrangement arrangement);

}  // namespace kiln::differential
