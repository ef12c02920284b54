// The part of a printed tensor that holds its elements.
#pragma once

#include <string>

#include "kiln/print.h"

namespace kiln::test {

inline std::string data_field(const std::string& printed) {
  const std::size_t start = printed.find("data:\n") + 6;
  return printed.substr(start, printed.find(",\n  shape:") - start);
}

inline std::string data_text(const AnyTensor& x, const PrintOptions& options = {}) {
  return data_field(to_string(x, options));
}

}  // namespace kiln::test
