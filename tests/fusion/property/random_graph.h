// Random graphs of reductions and of the work around them, written with the public interface.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kiln/any_tensor.h"

namespace kiln::test {

struct GraphSettings {
  std::uint64_t seed;
  /// About the number of elements of each input.
  std::int64_t size;
  /// Whether some results are differentiated. Otherwise some tensors are written to.
  bool has_gradients;
};

/// Builds the graph that `settings` alone decide, and returns its evaluated results. `listing` receives its steps.
std::vector<AnyTensor> run_random_graph(const GraphSettings& settings, bool evaluates_each_step, std::string& listing);

}  // namespace kiln::test
