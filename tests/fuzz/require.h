// How a fuzz target reports a finding: by an exception that is not Kiln's, which nothing catches.
#pragma once

#include <stdexcept>

namespace kiln::fuzz {

inline void require(bool condition, const char* finding) {
  if (!condition) throw std::logic_error(finding);
}

}  // namespace kiln::fuzz
