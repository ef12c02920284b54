// The epilogue of a product that cannot be finished one part at a time.
#pragma once

#include <cstddef>

#include "backend/cpu/cpu_backend.h"

namespace kiln::detail::cpu {

/// Runs `epilogue` in place as a pass of its own, unless it is null.
inline void run_epilogue(const BoundProgram* epilogue, std::byte* out) {
  if (epilogue == nullptr) return;
  CpuBackend().run(*epilogue, {out, row_major(epilogue->shape), epilogue->dtype()});
}

}  // namespace kiln::detail::cpu
