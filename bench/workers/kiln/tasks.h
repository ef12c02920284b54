// The workloads in Kiln, through its public interface alone.
#pragma once

#include <kiln/kiln.h>

#include <cstddef>

#include "workers/library.h"

namespace bench {

kiln::AnyTensor to_kiln(const Job& job, std::size_t operand);

Task kiln_task(const auto& compute) {
  return {.run = [compute] { compute().eval(); },
          .result = [compute] { return compute().template to_vector<float>(); }};
}

Operations kiln_operations();
Operations kiln_models();
Task kiln_quantized_products(const Job& job);
Task kiln_training(const Job& job);

}  // namespace bench
