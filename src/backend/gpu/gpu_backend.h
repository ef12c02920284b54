// The back end of CUDA and OpenCL devices. Each method holds the source of a kernel, and the code that launches it.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "backend/backend.h"
#include "backend/gpu/driver.h"
#include "backend/gpu/index_checks.h"
#include "backend/gpu/kernel_cache.h"
#include "backend/gpu/memory_pool.h"

namespace kiln::detail::gpu {

/// Whether each launch waits for the device, so that a bad index is reported by the call that gave it. It starts as
/// whether `KILN_SYNCHRONOUS` is 1.
std::atomic<bool>& is_synchronous();

/// Its programs may also load qfloat, as f32 values or i8 codes. It is never destroyed.
class GpuBackend final : public Backend {
 public:
  GpuBackend(std::unique_ptr<Driver> driver, Device device);

  Driver& driver() const { return *driver_; }
  IndexChecks& index_checks() { return index_checks_; }
  KernelCache& kernels() { return kernels_; }
  MemoryPool& pool() { return pool_; }

  bool has_f64() const override { return driver_->has_f64(); }

  Memory allocate(std::int64_t bytes) override { return pool_.allocate(bytes); }
  void upload(const std::byte* host, std::int64_t bytes, std::byte* to) override;
  void download(const std::byte* from, std::int64_t bytes, std::byte* host) override;
  void synchronize() override;
  void wait() noexcept override;

  void run(const BoundProgram& program, const Array& out) override;
  void reduce(ReduceOp reduction, const BoundProgram& program, const ReductionDims& dims, std::byte* out) override;
  void matmul(const Array& a, const Array& b, Precision precision, const BoundProgram* epilogue,
              std::byte* out) override;
  void decode(const Array& x, DType dtype, std::byte* out) override;
  void scan(ReduceOp reduction, DType dtype, const std::byte* values, const std::byte* factors,
            const ReductionDims& dims, std::byte* out) override;
  void sort(const Rows& rows, bool descending, std::int64_t count, std::byte* out) override;
  void search(const Rows& sorted, const Rows& values, bool right, std::byte* out) override;
  Memory nonzero(const std::byte* mask, const Shape& shape) override;
  bool gather(const Array& source, const IndexArray& indices, std::byte* out) override;
  bool scatter(std::optional<Op> combine, const Array& values, const IndexArray& indices, const Array& out) override;
  void random(Distribution distribution, const Generator::State& state, DType dtype, std::int64_t count,
              std::byte* out) override;

  using Backend::supports;
  bool supports(const Softmax& problem) const override;
  void softmax(const Softmax& problem, const Array& x, float* out) override;
  void softmax_backward(const Softmax& problem, const Array& result, const Array& gradient, float* out) override;

  bool supports(const Normalization& problem) const override;
  void normalization(const Normalization& problem, const Array& x, const Array& weight, const Array& bias,
                     SetStatistics* statistics, float* out) override;
  void normalization_backward(const Normalization& problem, const Array& x, const Array& weight,
                              const SetStatistics* statistics, const Array& gradient,
                              const NormalizationGradients& out) override;

  bool supports(const Convolution& problem, Convolution::Part /*wanted*/) const override {
    return !problem.channels_last;
  }
  void convolution(const Convolution& problem, const Array& input, const Array& weight, const BoundProgram* epilogue,
                   const Array& out) override;
  void convolution_backward_input(const Convolution& problem, const Array& gradient, const Array& weight,
                                  const BoundProgram* epilogue, const Array& out) override;
  void convolution_backward_weight(const Convolution& problem, const Array& input, const Array& gradient,
                                   const BoundProgram* epilogue, const Array& out) override;

  // A GPU has none of these kernels, so no operation calls them.
  void run_pipeline(const Pipeline&) override { throw_no_kernel("run_pipeline"); }
  void max_pool(const MaxPool&, const Array&, float*, std::int32_t*) override { throw_no_kernel("max_pool"); }
  void max_pool_backward(const MaxPool&, const Array&, const Array&, float*) override {
    throw_no_kernel("max_pool_backward");
  }
  void resize(const Resize&, const Array&, std::byte*) override { throw_no_kernel("resize"); }
  void attention(const AttentionSettings&, const AttentionArrays&, std::byte*, std::byte*) override {
    throw_no_kernel("attention");
  }
  void attention_backward(const AttentionSettings&, const AttentionArrays&, const Array&, const std::byte*,
                          const Array&, const AttentionGradients&) override {
    throw_no_kernel("attention_backward");
  }
  void rope(const Rope&, const Array&, const Array&, const Array&, float*) override { throw_no_kernel("rope"); }
  void quantized_matmul(const Array&, const Array&, const BoundProgram*, std::byte*) override {
    throw_no_kernel("quantized_matmul");
  }
  void apply(Op, DType, std::span<const ArrayRef>, const ArrayRef&) override { throw_no_kernel("apply"); }
  EncodeStatus encode(const SchemeFormat&, std::span<const float>, std::byte*) override { throw_no_kernel("encode"); }
  void fft(const Fft&, const std::byte*, std::byte*) override { throw_no_kernel("fft"); }

  /// Runs a product's epilogue in place, unless it is null.
  void run_epilogue(const BoundProgram* epilogue, std::byte* out);

 private:
  [[noreturn]] void throw_no_kernel(const char* name) const;

  /// Whether the gather or scatter that was just launched is known by now to have met a bad index.
  bool has_met_bad_index() { return is_synchronous() && index_checks_.take_own_error(); }

  std::unique_ptr<Driver> driver_;
  Device device_;
  IndexChecks index_checks_;
  MemoryPool pool_;
  KernelCache kernels_;
};

}  // namespace kiln::detail::gpu
