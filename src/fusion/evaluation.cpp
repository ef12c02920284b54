// Runs a lowered graph: it finds memory for the outputs, launches the stages, and completes the outputs' blocks.
#include "fusion/evaluation.h"

#include <algorithm>

#include "backend/backend.h"
#include "fusion/limits.h"
#include "fusion/listing.h"
#include "fusion/lowering.h"

namespace kiln::detail {
namespace {

Array factor_of(const Expression& product, std::size_t index) {
  Array factor = product.arguments[index].array();
  if (product.is_stable[index]) factor.packings = &product.arguments[index].block->packings();
  return factor;
}

void multiply(const Expression& product, const BoundProgram* epilogue, std::byte* out) {
  const Array a = factor_of(product, 0);
  const Array b = factor_of(product, 1);
  if (product.kernel) {
    product.kernel->run(launch_on(product.device), a, b, epilogue, {out, row_major(product.shape), product.dtype});
  } else {
    launch_on(product.device).matmul(a, b, product.precision, epilogue, out);
  }
}

class Evaluation {
 public:
  /// The last stage writes to `out`, or to memory that `run` returns if that is null.
  Evaluation(LoweredGraph& graph, Device device, const Array* out)
      : graph_(graph), pipeline_(graph.pipeline), device_(device), out_(out), buffers_(graph.outputs.size()) {}

  // Blocks are claimed only now, when every input is ready: a thread that holds a claim must never wait for one.
  Memory run() {
    const ForkDelay delay(buffers_.size() > 1 && device_ == Device::cpu());
    try {
      claim_blocks();
      print_if_requested(graph_);
      if (pipeline_.stages.size() > 1 && out_ == nullptr && graph_.product == nullptr)
        pipeline_.rows = common_rows(pipeline_);
      pipeline_.rows > 1 && has_kernel(device_, pipeline_) ? run_together() : run_one_by_one();
    } catch (...) {
      for (std::size_t i = 0; i < buffers_.size(); ++i) {
        if (buffers_[i].is_claimed) graph_.outputs[i].block->abandon();
      }
      throw;
    }
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      Buffer& buffer = buffers_[i];
      if (buffer.donor != nullptr) buffer.memory = buffer.donor->take_memory();
      if (buffer.is_claimed) graph_.outputs[i].block->complete(std::move(buffer.memory));
    }
    return std::move(buffers_.back().memory);
  }

 private:
  struct Buffer {
    Memory memory;
    Block* donor = nullptr;
    bool is_claimed = false;
    /// The last stage that reads the buffer. No stage reads what the first writes, so zero stands for none.
    std::size_t last_reader = 0;
  };

  /// Also gives the programs those side outputs that will be read.
  void claim_blocks() {
    for (std::size_t i = 0; i < pipeline_.stages.size(); ++i) {
      for (const BufferLink& link : pipeline_.stages[i].links) buffers_[link.buffer].last_reader = i;
    }
    int unnamed = 0;
    for (std::size_t i = 0; i + 1 < buffers_.size(); ++i) {
      const LoweredGraph::Output& output = graph_.outputs[i];
      bool is_kept = output.has_other_readers;
      if (is_kept && output.side_value && output.block->storages() == 0)
        is_kept = ++unnamed <= max_unnamed_side_outputs;
      buffers_[i].is_claimed = is_kept && output.block->claim();
      if (!output.side_value || !(buffers_[i].is_claimed || buffers_[i].last_reader > 0)) continue;
      Stage& stage = pipeline_.stages[output.stage];
      stage.links.push_back({stage.program.inputs.size() + stage.program.side_memory.size(), i});
      stage.program.add_side_output(*output.side_value, nullptr);
    }
  }

  /// `in_place` lets the buffer overwrite its donor, which is safe only if the kernel cannot fail halfway.
  std::byte* find_memory(std::size_t index, bool in_place) {
    const LoweredGraph::Output& output = graph_.outputs[index];
    Buffer& buffer = buffers_[index];
    // Another thread may be fusing a side output's expression, unless only its block and the graph hold it.
    const bool unshared = output.block == nullptr || (buffer.is_claimed && output.expression->references() == 2);
    if (in_place && unshared) buffer.donor = output.donor;
    if (buffer.donor == nullptr) buffer.memory = backend_for(device_).allocate(pipeline_.buffers[index].bytes);
    return pipeline_.buffers[index].memory = buffer.donor != nullptr ? buffer.donor->data() : buffer.memory.data();
  }

  void run_together() {
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      if (buffers_[i].is_claimed || i + 1 == buffers_.size()) find_memory(i, false);
    }
    std::int64_t elements = 0;
    for (const Stage& stage : pipeline_.stages) elements += count_of(stage.program.shape);
    launch_on(device_, elements).run_pipeline(pipeline_);
  }

  void run_one_by_one() {
    for (std::size_t i = 0; i < pipeline_.stages.size(); ++i) {
      run_stage(pipeline_.stages[i], i + 1 == pipeline_.stages.size());
      for (Buffer& buffer : buffers_) {
        if (i > 0 && buffer.last_reader == i && !buffer.is_claimed) buffer.memory = {};
      }
    }
  }

  void run_stage(Stage& stage, bool is_last) {
    BoundProgram& program = stage.program;
    const Expression* product = is_last ? graph_.product : nullptr;
    for (const auto& [operand, buffer] : stage.links) {
      if (operand < program.inputs.size()) {
        program.inputs[operand].memory = pipeline_.buffers[buffer].memory;
      } else {
        program.side_memory[operand - program.inputs.size()] = find_memory(buffer, product == nullptr);
      }
    }
    const std::int64_t elements = count_of(program.shape);
    if (is_last && out_ != nullptr) return launch_on(device_, elements).run(program, *out_);
    std::byte* out = find_memory(stage.result, product == nullptr);
    // A program has nothing to do if it only loads elements that are already in the output's memory.
    const bool is_done = program.code.size() == 1 && (product != nullptr || buffers_[stage.result].donor != nullptr);
    if (stage.reduction) {
      launch_on(device_, elements).reduce(*stage.reduction, program, stage.dims, out);
    } else if (product != nullptr) {
      program.inputs[graph_.product_input].memory = out;
      multiply(*product, is_done ? nullptr : &program, out);
    } else if (!is_done) {
      launch_on(device_, elements).run(program, {out, row_major(program.shape), program.dtype()});
    }
  }

  LoweredGraph& graph_;
  Pipeline& pipeline_;
  Device device_;
  const Array* out_;
  /// The last is the result of the last stage.
  PoolVector<Buffer> buffers_;
};

}  // namespace

void store_elements(const Argument& source, const Array& out, Device device) {
  LoweredGraph graph = lower(source, out.dtype);
  Evaluation(graph, device, &out).run();
}

void store_pairs(std::span<const Argument, 2> parts, const Array& out) {
  LoweredGraph graph = lower(parts, real_dtype(out.dtype));
  Evaluation(graph, Device::cpu(), &out).run();
}

Memory Expression::run() const {
  if (!is_product) {
    LoweredGraph graph = lower(*this);
    return Evaluation(graph, device, nullptr).run();
  }
  Memory memory = backend_for(device).allocate(bytes_for(shape, dtype));
  multiply(*this, nullptr, memory.data());
  return memory;
}

}  // namespace kiln::detail
