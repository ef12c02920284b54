// The CPU's primitives. Each family is defined in a file of its own.
#pragma once

#include <algorithm>

#include "backend/backend.h"

namespace kiln::detail::cpu {

class CpuBackend final : public Backend {
 public:
  Memory allocate(std::int64_t bytes) override { return allocate_host(bytes); }
  void upload(const std::byte* host, std::int64_t bytes, std::byte* to) override { std::copy_n(host, bytes, to); }
  void download(const std::byte* from, std::int64_t bytes, std::byte* host) override { std::copy_n(from, bytes, host); }
  void synchronize() override {}
  void wait() noexcept override {}
  void run(const BoundProgram& program, const Array& out) override;
  void apply(Op op, DType dtype, const Shape& shape, std::span<const Dense> operands, std::byte* out) override;
  void reduce(ReduceOp reduction, const BoundProgram& program, const ReductionDims& dims, std::byte* out) override;
  void matmul(const Array& a, const Array& b, const BoundProgram* epilogue, std::byte* out) override;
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
};

}  // namespace kiln::detail::cpu
