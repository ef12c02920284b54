// The workloads in libtorch.
#pragma once

#include <ATen/ATen.h>

#include <cstddef>
#include <vector>

#include "workers/library.h"

namespace bench {

at::Tensor to_torch(const Job& job, std::size_t operand);
std::vector<float> from_torch(const at::Tensor& tensor);

Task torch_task(const auto& compute) {
  return {.run = compute, .result = [compute] { return from_torch(compute()); }};
}

Operations torch_linalg();
Operations torch_operations();
Task torch_training(const Job& job);

}  // namespace bench
