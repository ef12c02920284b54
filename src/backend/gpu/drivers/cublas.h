// Matrix products by cuBLASLt.
#pragma once

#include <cublasLt.h>

#include <cstddef>

#include "backend/gpu/driver.h"

namespace kiln::detail::gpu {

/// Each product runs on the default stream of the context that is current at the call. The handle is never destroyed.
class CublasProducts {
 public:
  static constexpr std::size_t workspace_bytes = std::size_t{32} << 20;

  explicit CublasProducts(std::byte* workspace);

  void multiply(const Gemm& gemm) const;

 private:
  cublasLtHandle_t handle_ = nullptr;
  std::byte* workspace_;
};

}  // namespace kiln::detail::gpu
