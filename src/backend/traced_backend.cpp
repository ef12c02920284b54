// An event around each primitive. Its arguments have been evaluated by then, so events do not nest.
#include <array>
#include <map>
#include <mutex>

#include "backend/trace.h"
#include "platform/fork.h"

namespace kiln::detail {
namespace {

const char* traced_name(ReduceOp reduction) {
  constexpr std::array names = {"sum", "mean", "prod", "max", "min", "any", "all", "argmax", "argmin"};
  return names[static_cast<std::size_t>(reduction)];
}

DType reduced_dtype(ReduceOp reduction, DType dtype) {
  return reduction == ReduceOp::argmax || reduction == ReduceOp::argmin ? DType::i64 : dtype;
}

class TracedBackend final : public Backend {
 public:
  explicit TracedBackend(Backend& inner) : inner_(inner) {}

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

  void apply(Op op, DType dtype, const Shape& shape, std::span<const Dense> operands, std::byte* out) override {
    KernelDescription kernel("elementwise");
    for (const Dense& operand : operands) {
      const bool is_condition = op == Op::where && &operand == operands.data();
      kernel.input(is_condition ? DType::boolean : dtype, operand.repeats ? Shape() : shape);
    }
    const TraceEvent event(kernel.output(is_comparison(op) ? DType::boolean : dtype, shape).operation(op, dtype));
    inner_.apply(op, dtype, shape, operands, out);
  }

  void reduce(ReduceOp reduction, const BoundProgram& program, const ReductionDims& dims, std::byte* out) override {
    const TraceEvent event(KernelDescription(traced_name(reduction))
                               .output(reduced_dtype(reduction, program.dtype()), {dims.outer, 1, dims.inner})
                               .fused(program));
    inner_.reduce(reduction, program, dims, out);
  }

  void matmul(const Array& a, const Array& b, const BoundProgram* epilogue, std::byte* out) override {
    Shape shape = a.layout.shape;
    shape.back() = b.layout.shape.back();
    const TraceEvent event(describe_product("matmul", a, b, shape, epilogue, out));
    inner_.matmul(a, b, epilogue, out);
  }

  void decode(const Array& x, DType dtype, std::byte* out) override {
    const TraceEvent event(KernelDescription("decode").input(x).output(dtype, x.layout.shape));
    inner_.decode(x, dtype, out);
  }

  void scan(ReduceOp reduction, DType dtype, const std::byte* values, const std::byte* factors,
            const ReductionDims& dims, std::byte* out) override {
    const Shape shape = {dims.outer, dims.length, dims.inner};
    const TraceEvent event(KernelDescription(std::string("running ") + traced_name(reduction))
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
