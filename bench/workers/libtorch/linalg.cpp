// Factorizations. The signs of their vectors are arbitrary, so the result that is compared multiplies them back.
#include <c10/core/InferenceMode.h>

#include "workers/libtorch/tasks.h"

namespace bench {
namespace {

at::Tensor inference_operand(const Job& job, std::size_t operand) {
  const c10::InferenceMode mode;
  return to_torch(job, operand);
}

Operations::mapped_type factorization(const auto& factor, const auto& comparable) {
  return [=](const Job& job) {
    const at::Tensor a = inference_operand(job, 0);
    return Task{.run = [=] { factor(a); }, .result = [=] { return from_torch(std::apply(comparable, factor(a))); }};
  };
}

Task torch_solve(const Job& job) {
  return torch_task([a = inference_operand(job, 0), b = inference_operand(job, 1)] { return at::linalg_solve(a, b); });
}

Task torch_cholesky(const Job& job) {
  return torch_task([a = inference_operand(job, 0)] { return at::linalg_cholesky(a); });
}

}  // namespace

Operations torch_linalg() {
  using T = const at::Tensor&;
  return {
      {"solve", torch_solve},
      {"cholesky", torch_cholesky},
      {"qr", factorization([](T a) { return at::linalg_qr(a); },
                           [](T q, T r) { return at::cat({q.matmul(r), r.abs()}, 1); })},
      {"svd",
       factorization([](T a) { return at::linalg_svd(a, /*full_matrices=*/false); },
                     [](T u, T s, T vh) { return at::cat({(u * s.unsqueeze(1)).matmul(vh), s.unsqueeze(1)}, 1); })},
      {"eigh",
       factorization([](T a) { return at::linalg_eigh(a); },
                     [](T w, T v) { return at::cat({(v * w.unsqueeze(1)).matmul(v.mT()), w.unsqueeze(1)}, 1); })},
  };
}

}  // namespace bench
