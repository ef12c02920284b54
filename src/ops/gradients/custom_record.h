// The record of a `CustomOperation`. Forward mode looks for it, since it cannot take a user's rule on trust.
#pragma once

#include <string>
#include <utility>

#include "autodiff/graph.h"
#include "core/memory/pool_containers.h"
#include "kiln/detail/tensor_function.h"

namespace kiln::detail {

struct CustomRecord final : Record {
  CustomRecord(const std::string& operation, ListFunction<TensorList> gradients)
      : name(operation.begin(), operation.end()), rule(std::move(gradients)) {}

  void differentiate(const JointBackward& step) const override;

  PoolString name;
  ListFunction<TensorList> rule;
  /// The inputs as they were at the call.
  TensorList kept;
};

}  // namespace kiln::detail
