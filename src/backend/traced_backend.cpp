// Wraps a back end to write a trace event around each of its kernels. A kernel's arguments have been evaluated before
// it is called, so events do not nest.
#include <map>
#include <mutex>

#include "backend/trace.h"
#include "platform/fork.h"

namespace kiln::detail {
namespace {

DType reduced_dtype(ReduceOp reduction, DType dtype) { return gives_indices(reduction) ? DType::i64 : dtype; }

/// `epilogue` may be null.
KernelDescription describe_product(const char* name, const Array& a, const Array& b, const Shape& shape,
                                   const BoundProgram* epilogue, const std::byte* out) {
  KernelDescription kernel(name);
  kernel.input(a).input(b).output(arithmetic_dtype(a.dtype), shape);
  if (epilogue != nullptr) kernel.fused(*epilogue, out);
  return kernel;
}

KernelDescription describe_operation(Op op, DType compute, std::span<const ArrayRef> operands, const ArrayRef& out) {
  const bool copies = op == Op::cast && operands[0].dtype == out.dtype;
  const bool fills = copies && operands[0].layout->rank() == 0;
  KernelDescription kernel(copies ? (fills ? "fill" : "copy") : "elementwise");
  if (!fills) {
    for (const ArrayRef& operand : operands) kernel.input({operand.first, *operand.layout, operand.dtype});
  }
  if (!copies) kernel.operation(op, compute);
  return kernel.output(out.dtype, out.layout->shape);
}

/// It does not forward `supports`, since `has_kernel` asks the back end itself.
class TracedBackend final : public Backend {
 public:
  explicit TracedBackend(Backend& inner) : inner_(inner) {}

  bool has_f64() const override { return inner_.has_f64(); }

  Memory allocate(std::int64_t bytes) override { return inner_.allocate(bytes); }

  void upload(const std::byte* host, std::int64_t bytes, std::byte* to) override { inner_.upload(host, bytes, to); }
  void download(const std::byte* from, std::int64_t bytes, std::byte* host) override {
    inner_.download(from, bytes, host);
  }
  void synchronize() override { inner_.synchronize(); }
  void wait() noexcept override { inner_.wait(); }

  void run(const BoundProgram& program, const Array& out) override {
    const char* name = program.code.size() > 1 ? "elementwise" : (program.inputs.empty() ? "fill" : "copy");
    const TraceEvent event(KernelDescription(name).output(out.dtype, program.shape).fused(program));
    inner_.run(program, out);
  }

  void apply(Op op, DType compute, std::span<const ArrayRef> operands, const ArrayRef& out) override {
    const TraceEvent event(describe_operation(op, compute, operands, out));
    inner_.apply(op, compute, operands, out);
  }

  void reduce(ReduceOp reduction, const BoundProgram& program, const ReductionDims& dims, std::byte* out) override {
    const TraceEvent event(KernelDescription(name_of(reduction))
                               .output(reduced_dtype(reduction, program.dtype()), {dims.outer, 1, dims.inner})
                               .fused(program));
    inner_.reduce(reduction, program, dims, out);
  }

  void run_pipeline(const Pipeline& problem) override {
    KernelDescription kernel("pipeline");
    for (const Stage& stage : problem.stages) {
      const BoundProgram& program = stage.program;
      kernel.fused(program);
      if (stage.reduction) kernel.reduction(*stage.reduction);
      for (const auto& [operand, buffer] : stage.links) {
        if (operand < program.inputs.size() || problem.buffers[buffer].memory == nullptr) continue;
        kernel.output(program.side_output(operand - program.inputs.size()).dtype, program.shape);
      }
      if (problem.buffers[stage.result].memory == nullptr) continue;
      stage.reduction
          ? kernel.output(reduced_dtype(*stage.reduction, program.dtype()), {stage.dims.outer, 1, stage.dims.inner})
          : kernel.output(program.dtype(), program.shape);
    }
    const TraceEvent event(kernel);
    inner_.run_pipeline(problem);
  }

  void matmul(const Array& a, const Array& b, Precision precision, const BoundProgram* epilogue,
              std::byte* out) override {
    Shape shape = a.layout.shape;
    shape.back() = b.layout.shape.back();
    const TraceEvent event(describe_product("matmul", a, b, shape, epilogue, out));
    inner_.matmul(a, b, precision, epilogue, out);
  }

  void decode(const Array& x, DType dtype, std::byte* out) override {
    const TraceEvent event(KernelDescription("decode").input(x).output(dtype, x.layout.shape));
    inner_.decode(x, dtype, out);
  }

  void scan(ReduceOp reduction, DType dtype, const std::byte* values, const std::byte* factors,
            const ReductionDims& dims, std::byte* out) override {
    const Shape shape = {dims.outer, dims.length, dims.inner};
    const TraceEvent event(KernelDescription(std::string("running ") + name_of(reduction))
                               .input(dtype, shape)
                               .output(reduced_dtype(reduction, dtype), shape));
    inner_.scan(reduction, dtype, values, factors, dims, out);
  }

  void sort(const Rows& rows, bool descending, std::int64_t count, std::byte* out) override {
    const TraceEvent event(
        KernelDescription("sort").input(rows.dtype, {rows.count, rows.length}).output(DType::i64, {rows.count, count}));
    inner_.sort(rows, descending, count, out);
  }

  void search(const Rows& sorted, const Rows& values, bool right, std::byte* out) override {
    const TraceEvent event(KernelDescription("search")
                               .input(sorted.dtype, {sorted.count, sorted.length})
                               .input(values.dtype, {values.count, values.length})
                               .output(DType::i64, {values.count, values.length}));
    inner_.search(sorted, values, right, out);
  }

  Memory nonzero(const std::byte* mask, const Shape& shape) override {
    const TraceEvent event(KernelDescription("nonzero").input(DType::boolean, shape));
    return inner_.nonzero(mask, shape);
  }

  bool gather(const Array& source, const IndexArray& indices, std::byte* out) override {
    const TraceEvent event(KernelDescription("gather")
                               .input(source)
                               .input(indices.array)
                               .output(source.dtype, indices.array.layout.shape));
    return inner_.gather(source, indices, out);
  }

  bool scatter(std::optional<Op> combine, const Array& values, const IndexArray& indices, const Array& out) override {
    KernelDescription kernel("scatter");
    if (combine) kernel.operation(*combine, out.dtype);
    const TraceEvent event(kernel.input(values).input(indices.array).output(out.dtype, out.layout.shape));
    return inner_.scatter(combine, values, indices, out);
  }

  void random(Distribution distribution, const Generator::State& state, DType dtype, std::int64_t count,
              std::byte* out) override {
    const TraceEvent event(KernelDescription("random").output(dtype, {count}));
    inner_.random(distribution, state, dtype, count, out);
  }

  void softmax(const Softmax& problem, const Array& x, float* out) override {
    const TraceEvent event(KernelDescription("softmax").input(x));
    inner_.softmax(problem, x, out);
  }

  void softmax_backward(const Softmax& problem, const Array& result, const Array& gradient, float* out) override {
    const TraceEvent event(KernelDescription("softmax gradient").input(result).input(gradient));
    inner_.softmax_backward(problem, result, gradient, out);
  }

  void normalization(const Normalization& problem, const Array& x, const Array& weight, const Array& bias,
                     SetStatistics* statistics, float* out) override {
    const TraceEvent event(KernelDescription("norm").input(x).input(weight).input(bias));
    inner_.normalization(problem, x, weight, bias, statistics, out);
  }

  void normalization_backward(const Normalization& problem, const Array& x, const Array& weight,
                              const SetStatistics* statistics, const Array& gradient,
                              const NormalizationGradients& out) override {
    const TraceEvent event(KernelDescription("norm gradient").input(x).input(weight).input(gradient));
    inner_.normalization_backward(problem, x, weight, statistics, gradient, out);
  }

  void convolution(const Convolution& problem, const Array& input, const Array& weight, const BoundProgram* epilogue,
                   const Array& out) override {
    const TraceEvent event(describe_product("convolution", input, weight, out.layout.shape, epilogue, out.memory));
    inner_.convolution(problem, input, weight, epilogue, out);
  }

  void convolution_backward_input(const Convolution& problem, const Array& gradient, const Array& weight,
                                  const BoundProgram* epilogue, const Array& out) override {
    const TraceEvent event(
        describe_product("transposed convolution", gradient, weight, out.layout.shape, epilogue, out.memory));
    inner_.convolution_backward_input(problem, gradient, weight, epilogue, out);
  }

  void convolution_backward_weight(const Convolution& problem, const Array& input, const Array& gradient,
                                   const BoundProgram* epilogue, const Array& out) override {
    const TraceEvent event(
        describe_product("convolution weight gradient", input, gradient, out.layout.shape, epilogue, out.memory));
    inner_.convolution_backward_weight(problem, input, gradient, epilogue, out);
  }

  void max_pool(const MaxPool& problem, const Array& x, float* out, std::int32_t* indices) override {
    const TraceEvent event(KernelDescription("max pool").input(x));
    inner_.max_pool(problem, x, out, indices);
  }

  void max_pool_backward(const MaxPool& problem, const Array& gradient, const Array& indices, float* out) override {
    const TraceEvent event(KernelDescription("max pool gradient").input(gradient).input(indices));
    inner_.max_pool_backward(problem, gradient, indices, out);
  }

  void resize(const Resize& problem, const Array& x, std::byte* out) override {
    KernelDescription description("resize");
    description.input(x);
    for (const ResizedAxis& axis : {problem.down, problem.across}) {
      if (axis.indices != nullptr) description.input(DType::i64, {1, axis.taps, axis.points});
      if (axis.weights != nullptr) description.input(DType::f32, {1, axis.taps, axis.points});
    }
    const TraceEvent event(description);
    inner_.resize(problem, x, out);
  }

  void attention(const AttentionSettings& problem, const AttentionArrays& operands, std::byte* statistics,
                 std::byte* out) override {
    KernelDescription kernel("attention");
    for (const Array& operand : operands) kernel.input(operand);
    const TraceEvent event(kernel);
    inner_.attention(problem, operands, statistics, out);
  }

  void attention_backward(const AttentionSettings& problem, const AttentionArrays& operands, const Array& result,
                          const std::byte* statistics, const Array& gradient, const AttentionGradients& out) override {
    KernelDescription kernel("attention gradient");
    kernel.input(gradient);
    for (const Array& operand : operands) kernel.input(operand);
    const TraceEvent event(kernel);
    inner_.attention_backward(problem, operands, result, statistics, gradient, out);
  }

  void rope(const Rope& problem, const Array& x, const Array& positions, const Array& frequencies,
            float* out) override {
    const TraceEvent event(KernelDescription("rope").input(x).input(positions).input(frequencies));
    inner_.rope(problem, x, positions, frequencies, out);
  }

  void quantized_matmul(const Array& x, const Array& weight, const BoundProgram* epilogue, std::byte* out) override {
    const Shape shape = {x.layout.shape[0], weight.layout.shape[0]};
    const TraceEvent event(describe_product("matmul", x, weight, shape, epilogue, out));
    inner_.quantized_matmul(x, weight, epilogue, out);
  }

  EncodeStatus encode(const SchemeFormat& format, std::span<const float> values, std::byte* out) override {
    const TraceEvent event(KernelDescription("encode").input(DType::f32, {std::ssize(values)}));
    return inner_.encode(format, values, out);
  }

  void fft(const Fft& problem, const std::byte* x, std::byte* out) override {
    const ReductionDims& dims = problem.dims;
    const TraceEvent event(KernelDescription("fft")
                               .input(problem.input_dtype(), {dims.outer, problem.input_length(), dims.inner})
                               .output(problem.output_dtype(), {dims.outer, problem.output_length(), dims.inner}));
    inner_.fft(problem, x, out);
  }

 private:
  Backend& inner_;
};

}  // namespace

Backend& traced_backend(Device device) {
  static constinit ForkSafeMutex mutex;
  static auto* const traced = new std::map<Backend*, TracedBackend>;
  Backend& inner = backend_for(device);
  const std::lock_guard lock(mutex);
  return traced->try_emplace(&inner, inner).first->second;
}

}  // namespace kiln::detail
