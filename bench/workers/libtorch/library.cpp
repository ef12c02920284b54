#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <torch/version.h>

#include "workers/footprint.h"
#include "workers/libtorch/tasks.h"
#include "workers/values.h"

// These exist if the harness has put OpenBLAS in front of MKL.
extern "C" [[gnu::weak]] void openblas_set_num_threads(int count);
extern "C" [[gnu::weak]] char* openblas_get_config();

namespace bench {
namespace {

void set_torch_threads(int count) {
  at::set_num_threads(count);
  if (openblas_set_num_threads != nullptr) openblas_set_num_threads(count);
}

}  // namespace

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
  operations.merge(torch_linalg());
  operations.emplace("train", torch_training);
  operations.merge(footprint_operations({
      .source = KILN_BENCH_SOURCE,
      .include_folders = {KILN_BENCH_PREFIX "/include", KILN_BENCH_PREFIX "/include/torch/csrc/api/include"},
      .program = KILN_BENCH_PROGRAM,
      .strip = {"strip", KILN_BENCH_PREFIX "/lib/libtorch_cpu.so", "-o"},
  }));
  const std::string lapack = openblas_get_config != nullptr ? std::string(", ") + openblas_get_config() : "";
  return {.version = TORCH_VERSION " (" + at::get_cpu_capability() + lapack + ")",
          .set_thread_count = set_torch_threads,
          .operations = std::move(operations)};
}

}  // namespace bench
