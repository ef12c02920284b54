// What the machine can do at best, to set Kiln's rates against.
#pragma once

#include <string_view>

namespace bench {

/// A loop that is limited by one resource alone.
struct Ceiling {
  std::string_view name;
  /// Of a billion operations or bytes in a second.
  std::string_view unit;
  /// The operations or bytes in one call of `run`, on any number of threads.
  double amount;
  void (*run)(int threads);
};

extern const Ceiling fma_peak;
extern const Ceiling read_bandwidth;

}  // namespace bench
