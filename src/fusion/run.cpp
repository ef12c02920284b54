// The last stage of fusion. It runs a lowered program: it finds memory for the outputs, and completes their blocks.
#include <algorithm>

#include "backend/backend.h"
#include "fusion/lowering.h"

namespace kiln::detail {
namespace {

Memory allocate_for(const Expression& expression) {
  return backend_for(expression.device).allocate(bytes_for(expression.shape, expression.dtype));
}

void multiply(const Expression& product, const BoundProgram* epilogue, std::byte* out) {
  const Array a = product.arguments[0].array();
  const Array b = product.arguments[1].array();
  if (product.kernel) {
    product.kernel->run(launch_on(product.device), a, b, epilogue, {out, row_major(product.shape), product.dtype});
  } else {
    launch_on(product.device).matmul(a, b, epilogue, out);
  }
}

}  // namespace

std::byte* Lowering::find_memory(Output& output, bool in_place) {
  // Another thread may be fusing a side output's expression, unless only its block and the graph hold it. An
  // expression that is fused through two views reads its inputs twice, the second time perhaps after the write.
  const bool unshared = output.block == nullptr || output.expression->references() == 2;
  const auto is_donor = [&](const LoweredView& lowered) { return lowered.block == output.donor; };
  if (in_place && unshared && std::count_if(lowered_.begin(), lowered_.end(), is_donor) == 1)
    return output.donor->data();
  output.donor = nullptr;
  output.memory = allocate_for(*output.expression);
  return output.memory.data();
}

// Side outputs are claimed only now, when every input is ready: a thread that holds a claim must never wait for one.
void Lowering::launch(FunctionRef<void(const BoundProgram&)> kernel, bool in_place) {
  const auto side_outputs = outputs_.begin() + (root_ != nullptr ? 1 : 0);
  const ForkDelay delay(side_outputs != outputs_.end() && side_outputs->block->device() == Device::cpu());
  outputs_.erase(std::remove_if(side_outputs, outputs_.end(), [](const Output& side) { return !side.block->claim(); }),
                 outputs_.end());
  try {
    for (Output& output : outputs_) {
      if (output.block != nullptr) program_.add_side_output(output.value, find_memory(output, in_place));
    }
    kernel(program_);
  } catch (...) {
    for (const Output& output : outputs_) {
      if (output.block != nullptr) output.block->abandon();
    }
    throw;
  }
  for (Output& output : outputs_) {
    if (output.donor != nullptr) output.memory = output.donor->take_memory();
    if (output.block != nullptr) output.block->complete(std::move(output.memory));
  }
}

Memory Lowering::evaluate(const Expression& root) {
  Lowering lowering(root);
  const Expression* product = lowering.product_;
  std::byte* out = lowering.find_memory(lowering.outputs_[0], product == nullptr);
  if (product != nullptr) lowering.program_.inputs[lowering.product_input_].memory = out;
  // A program has nothing to do if it only loads elements that are already in the output's memory.
  const bool is_done =
      lowering.program_.code.size() == 1 && (product != nullptr || lowering.outputs_[0].donor != nullptr);
  const auto kernel = [&](const BoundProgram& program) {
    if (product != nullptr) {
      multiply(*product, is_done ? nullptr : &program, out);
    } else if (!is_done) {
      launch_on(root.device, count_of(root.shape)).run(program, {out, row_major(root.shape), root.dtype});
    }
  };
  lowering.launch(kernel, product == nullptr);
  return std::move(lowering.outputs_[0].memory);
}

Memory Expression::run() const {
  if (!is_product) return Lowering::evaluate(*this);
  Memory memory = allocate_for(*this);
  multiply(*this, nullptr, memory.data());
  return memory;
}

}  // namespace kiln::detail
