// Factorizations. The signs of their vectors are arbitrary, so the result that is compared multiplies them back.
#include <kiln/linalg.h>

#include "workers/kiln/tasks.h"

namespace bench {
namespace {

using namespace kiln;
using Matrices = Tensor<3>;

Task kiln_factorization(const Job& job, const auto& factor, const auto& comparable) {
  const Matrices a = to_kiln(job, 0).as<3>();
  return {.run = [=] { factor(a); }, .result = [=] { return comparable(factor(a)).template to_vector<float>(); }};
}

Task kiln_qr(const Job& job) {
  const auto factor = [](const Matrices& a) {
    const auto [q, r] = linalg::qr(a);
    return linalg::Qr<3>{q.eval(), r.eval()};
  };
  return kiln_factorization(job, factor, [](const linalg::Qr<3>& f) { return cat({matmul(f.q, f.r), abs(f.r)}, 1); });
}

Task kiln_svd(const Job& job) {
  const auto factor = [](const Matrices& a) {
    const auto [u, s, vh] = linalg::svd(a);
    return linalg::Svd<3>{u.eval(), s.eval(), vh.eval()};
  };
  return kiln_factorization(job, factor, [](const linalg::Svd<3>& f) {
    const Matrices s = f.s.unsqueeze(1);
    return cat({matmul(f.u * s, f.vh), s}, 1);
  });
}

Task kiln_eigh(const Job& job) {
  const auto factor = [](const Matrices& a) {
    const auto [values, vectors] = linalg::eigh(a);
    return linalg::Eigh<3>{values.eval(), vectors.eval()};
  };
  return kiln_factorization(job, factor, [](const linalg::Eigh<3>& f) {
    const Matrices values = f.values.unsqueeze(1);
    return cat({matmul(f.vectors * values, f.vectors.swap_dims(1, 2)), values}, 1);
  });
}

Task kiln_solve(const Job& job) {
  return kiln_task([a = to_kiln(job, 0).as<3>(), b = to_kiln(job, 1).as<3>()] { return linalg::solve(a, b); });
}

Task kiln_cholesky(const Job& job) {
  return kiln_task([a = to_kiln(job, 0).as<3>()] { return linalg::cholesky(a); });
}

}  // namespace

Operations kiln_linalg() {
  return {{"solve", kiln_solve}, {"cholesky", kiln_cholesky}, {"qr", kiln_qr}, {"svd", kiln_svd}, {"eigh", kiln_eigh}};
}

}  // namespace bench
