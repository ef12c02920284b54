// Matrix products in OpenBLAS.
#include <cblas.h>

#include <sstream>

#include "workers/matrices.h"

namespace bench {
namespace {

Task openblas_matmul(const Job& job) {
  const Matrices x(job);
  const auto flag = [](bool transposed) { return transposed ? CblasTrans : CblasNoTrans; };
  const int a_row = x.a_transposed ? x.m : x.k;
  const int b_row = x.b_transposed ? x.k : x.n;
  if (x.m == 1) {
    return x.task([=] {
      cblas_sgemv(CblasRowMajor, flag(!x.b_transposed), x.b_transposed ? x.n : x.k, b_row, 1, x.b.get(), b_row,
                  x.a.get(), 1, 0, x.c.get(), 1);
    });
  }
  return x.task([=] {
    cblas_sgemm(CblasRowMajor, flag(x.a_transposed), flag(x.b_transposed), x.m, x.n, x.k, 1, x.a.get(), a_row,
                x.b.get(), b_row, 0, x.c.get(), x.n);
  });
}

}  // namespace

Library make_library() {
  std::string name;
  std::string version;
  std::istringstream(openblas_get_config()) >> name >> version;
  return {.version = version + " (" + openblas_get_corename() + ")",
          .set_thread_count = openblas_set_num_threads,
          .operations = {{"matmul", openblas_matmul}}};
}

}  // namespace bench
