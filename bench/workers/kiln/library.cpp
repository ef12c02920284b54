#include <cstdlib>
#include <span>

#include "workers/footprint.h"
#include "workers/kiln/tasks.h"
#include "workers/values.h"

namespace bench {
namespace {

auto in_bf16(const auto& function) {
  return [function](const auto&... arguments) {
    const kiln::Autocast scope(kiln::DType::bf16);
    return function(arguments...);
  };
}

Operations::mapped_type with_autocast(const Operations::mapped_type& prepare) {
  return [prepare](const Job& job) {
    if (!job.autocast) return prepare(job);
    Task task = in_bf16(prepare)(job);
    task.run = in_bf16(task.run);
    task.result = in_bf16(task.result);
    return task;
  };
}

}  // namespace

kiln::AnyTensor to_kiln(const Job& job, std::size_t operand) {
  using enum kiln::DType;
  constexpr kiln::DType dtypes[] = {f32, f64, f16, bf16, i64, i32, u8};
  const Operand& recipe = job.operands.at(operand);
  const Floats values = values_of(job, operand);
  kiln::AnyTensor x = kiln::from_span(std::span(values.get(), size_of(recipe.shape)), kiln::Shape(recipe.shape));
  x = x.to(dtypes[static_cast<int>(recipe.type)]).eval();
  if (!recipe.axes.empty()) x = x.permute(kiln::Axes(recipe.axes));
  if (recipe.step != 1) x = x.swap_dims(0, -1).slice(kiln::Range{.step = recipe.step}).swap_dims(0, -1);
  return x;
}

Library make_library() {
  Operations operations = kiln_operations();
  operations.insert({{"train", kiln_training},
                     {"transformer", kiln_transformer},
                     {"lora", kiln_lora},
                     {"lora from loading", kiln_lora_from_loading},
                     {"onnx", kiln_onnx},
                     {"onnx from loading", kiln_onnx_from_loading},
                     {"Q8_0", kiln_quantized_products},
                     {"Q4_0", kiln_quantized_products}});
  operations.merge(kiln_fusion());
  operations.merge(kiln_linalg());
  operations.merge(kiln_models());
  operations.merge(footprint_operations({
      .source = KILN_BENCH_SOURCE,
      .include_folders = {KILN_BENCH_INCLUDE},
      .program = KILN_BENCH_PROGRAM,
      .strip = {KILN_BENCH_COMPILER, "-shared", "-s", "-Wl,--whole-archive", KILN_BENCH_LIBRARY,
                "-Wl,--no-whole-archive", "-o"},
  }));
  for (auto& [name, prepare] : operations) prepare = with_autocast(prepare);
  return {.version = KILN_BENCH_VERSION " (" + kiln::instruction_set() + ")",
          .set_thread_count = kiln::set_thread_count,
          .operations = std::move(operations)};
}

}  // namespace bench
