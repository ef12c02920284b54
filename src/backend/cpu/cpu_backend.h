// The CPU's back end. Each kernel is defined in the folder of its family, such as softmax/softmax.cpp.
#pragma once

#include <algorithm>

#include "backend/backend.h"

namespace kiln::detail::cpu {

class CpuBackend final : public Backend {
 public:
  bool has_f64() const override { return true; }

  Memory allocate(std::int64_t bytes) override { return allocate_host(bytes); }
  void upload(const std::byte* host, std::int64_t bytes, std::byte* to) override { std::copy_n(host, bytes, to); }
  void download(const std::byte* from, std::int64_t bytes, std::byte* host) override { std::copy_n(from, bytes, host); }
  void synchronize() override {}
  void wait() noexcept override {}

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

  bool supports(const Pipeline& problem) const override;
  void run_pipeline(const Pipeline& problem) override;

  bool supports(const Softmax& problem) const override;
  void softmax(const Softmax& problem, const Array& x, float* out) override;
  void softmax_backward(const Softmax& problem, const Array& result, const Array& gradient, float* out) override;

  bool supports(const Normalization& problem) const override;
  void normalization(const Normalization& problem, const Array& x, const Array& weight, const Array& bias,
                     SetStatistics* statistics, float* out) override;
  void normalization_backward(const Normalization& problem, const Array& x, const Array& weight,
                              const SetStatistics* statistics, const Array& gradient,
                              const NormalizationGradients& out) override;

  bool supports(const Convolution& problem, Convolution::Part wanted) const override;
  void convolution(const Convolution& problem, const Array& input, const Array& weight, const BoundProgram* epilogue,
                   const Array& out) override;
  void convolution_backward_input(const Convolution& problem, const Array& gradient, const Array& weight,
                                  const BoundProgram* epilogue, const Array& out) override;
  void convolution_backward_weight(const Convolution& problem, const Array& input, const Array& gradient,
                                   const BoundProgram* epilogue, const Array& out) override;

  bool supports(const MaxPool& problem) const override;
  void max_pool(const MaxPool& problem, const Array& x, float* out, std::int32_t* indices) override;
  void max_pool_backward(const MaxPool& problem, const Array& gradient, const Array& indices, float* out) override;

  bool supports(const Resize& problem) const override;
  void resize(const Resize& problem, const Array& x, std::byte* out) override;

  bool supports(const AttentionSettings& /*problem*/) const override { return true; }
  void attention(const AttentionSettings& problem, const AttentionArrays& operands, std::byte* statistics,
                 std::byte* out) override;
  void attention_backward(const AttentionSettings& problem, const AttentionArrays& operands, const Array& result,
                          const std::byte* statistics, const Array& gradient, const AttentionGradients& out) override;

  bool supports(const Rope& problem) const override;
  void rope(const Rope& problem, const Array& x, const Array& positions, const Array& frequencies, float* out) override;

  bool supports(const QuantizedMatmul& problem) const override;
  void quantized_matmul(const Array& x, const Array& weight, const BoundProgram* epilogue, std::byte* out) override;

  void apply(Op op, DType compute, std::span<const ArrayRef> operands, const ArrayRef& out) override;
  EncodeStatus encode(const SchemeFormat& format, std::span<const float> values, std::byte* out) override;
  void fft(const Fft& problem, const std::byte* x, std::byte* out) override;
};

}  // namespace kiln::detail::cpu
