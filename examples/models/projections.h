// Linear layers that read the same input, such as those of the queries, keys and values.
#pragma once

#include <kiln/nn/linear.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace models {

class Projections {
 public:
  /// Each output has a name and a width. The layer of "q" is named "q_proj". If `joined`, all are one layer.
  Projections(std::int64_t in, const std::vector<std::pair<std::string, std::int64_t>>& outputs, bool joined = false);

  /// One result for each output.
  std::vector<kiln::Tensor<3>> operator()(const kiln::Tensor<3>& x) const;

  /// Makes one layer, such as "gate_up_proj", of neighbours whose weights have the same type, since one product is
  /// faster than two.
  void join();

  void visit_members(kiln::nn::Visitor& visitor);

 private:
  struct Group {
    std::string name;
    kiln::nn::Linear layer;
    std::vector<std::int64_t> widths;
  };

  std::vector<Group> groups_;
};

}  // namespace models
