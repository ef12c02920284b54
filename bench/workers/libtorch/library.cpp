#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <torch/version.h>

#include "workers/footprint.h"
#include "workers/libtorch/tasks.h"
#include "workers/values.h"

namespace bench {

at::Tensor to_torch(const Job& job, std::size_t operand) {
  constexpr at::ScalarType types[] = {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16,
                                      at::kLong,  at::kInt,    at::kByte};
  const Operand& recipe = job.operands.at(operand);
  const Floats values = values_of(job, operand);
  at::Tensor x = at::empty(recipe.shape, types[static_cast<int>(recipe.type)]);
  x.copy_(at::from_blob(values.get(), recipe.shape));
  if (!recipe.axes.empty()) x = x.permute(recipe.axes);
  return recipe.step == 1 ? x : x.slice(-1, 0, std::nullopt, recipe.step);
}

std::vector<float> from_torch(const at::Tensor& tensor) {
  const at::Tensor packed = tensor.to(at::kFloat).contiguous();
  return {packed.const_data_ptr<float>(), packed.const_data_ptr<float>() + packed.numel()};
}

Library make_library() {
  Operations operations = torch_operations();
  operations.emplace("train", torch_training);
  operations.merge(footprint_operations({
      .source = KILN_BENCH_SOURCE,
      .include_folders = {KILN_BENCH_PREFIX "/include", KILN_BENCH_PREFIX "/include/torch/csrc/api/include"},
      .program = KILN_BENCH_PROGRAM,
      .strip = {"strip", KILN_BENCH_PREFIX "/lib/libtorch_cpu.so", "-o"},
  }));
  return {.version = TORCH_VERSION " (" + at::get_cpu_capability() + ")",
          .set_thread_count = at::set_num_threads,
          .operations = std::move(operations)};
}

}  // namespace bench
