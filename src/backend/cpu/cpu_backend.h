// The CPU's primitives. Each family is defined in a file of its own.
#pragma once

#include "backend/backend.h"

namespace kiln::detail::cpu {

class CpuBackend final : public Backend {
 public:
  Memory allocate(std::int64_t bytes) override { return allocate_host(bytes); }
  void run(const Program& program, const Array& out) override;
  void apply(Op op, DType dtype, std::span<const Dense> operands, std::int64_t count, std::byte* out) override;
  void reduce(Fold fold, const Program& program, const Folding& folding, std::byte* out) override;
  void matmul(const Array& a, const Array& b, const Program* epilogue, std::byte* out) override;
  void gather(const Array& source, int axis, const Array& indices, std::byte* out) override;
  void scatter_add(const Array& values, int axis, const Array& indices, const Array& out) override;
  void random(Distribution distribution, const Generator::State& state, DType dtype, std::int64_t count,
              std::byte* out) override;
};

}  // namespace kiln::detail::cpu
