// Array and matrix expressions in Eigen, compiled for this processor and written into memory that is already there.
#include <omp.h>

#include <Eigen/Core>
#include <algorithm>
#include <memory>

#include "workers/library.h"
#include "workers/values.h"

namespace bench {
namespace {

// Eigen's arrays use one thread, so OpenMP deals out blocks of them. Summing by blocks also keeps a long sum accurate.
double sum_over_blocks(std::int64_t size, const auto& work) {
  constexpr std::int64_t block = 8192;
  double total = 0;
#pragma omp parallel for schedule(static) reduction(+ : total)
  for (std::int64_t start = 0; start < size; start += block) {
    total += work([=](const Floats& values) {
      return Eigen::Map<Eigen::ArrayXf, Eigen::Aligned64>(values.get() + start, std::min(block, size - start));
    });
  }
  return total;
}

// `expression` is given a function that takes the present block of an operand.
Task eigen_assignment(const Job& job, const auto& expression) {
  const std::int64_t size = size_of(job.operands[0].shape);
  const Floats out = allocate_floats(size);
  const auto run = [=] {
    sum_over_blocks(size, [&](const auto& part) {
      part(out) = expression(part);
      return 0.0;
    });
  };
  return {.run = run, .result = [=] {
            run();
            return std::vector<float>(out.get(), out.get() + size);
          }};
}

Task eigen_relu_chain(const Job& job) {
  return eigen_assignment(job, [a = values_of(job, 0), b = values_of(job, 1), c = values_of(job, 2)](const auto& part) {
    return (part(a) * part(b) + part(c)).max(0.0F) * 0.5F - part(a);
  });
}

Task eigen_gelu(const Job& job) {
  return eigen_assignment(job, [values = values_of(job, 0)](const auto& part) {
    const auto x = part(values);
    return 0.5F * x * (1 + (0.7978845608F * (x + 0.044715F * x * x * x)).tanh());
  });
}

Task eigen_squared_distance(const Job& job) {
  const auto distance = [size = size_of(job.operands[0].shape), a = values_of(job, 0), b = values_of(job, 1)] {
    return static_cast<float>(
        sum_over_blocks(size, [&](const auto& part) { return (part(a) - part(b)).square().sum(); }));
  };
  return {.run = [=] { [[maybe_unused]] const volatile float result = distance(); },
          .result = [=] { return std::vector{distance()}; }};
}

Task eigen_remainder(const Job& job) {
  return eigen_assignment(job, [values = values_of(job, 0), m = values_of(job, 1)[0]](const auto& part) {
    const auto x = part(values);
    return x - m * (x / m).floor();
  });
}

Task eigen_kalman(const Job& job) {
  using Rows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  struct Matrices {
    Eigen::MatrixXd f, p, q, product = {}, out = {};
  };
  const std::int64_t n = job.operands[0].shape[0];
  const auto matrix = [&](std::size_t i) -> Eigen::MatrixXd {
    return Eigen::Map<Rows>(values_of(job, i).get(), n, n).cast<double>();
  };
  const auto m = std::make_shared<Matrices>(Matrices{matrix(0), matrix(1), matrix(2)});
  const auto run = [m] {
    m->product.noalias() = m->f * m->p;
    m->out.noalias() = m->product * m->f.transpose() + m->q;
  };
  return {.run = run, .result = [=] {
            run();
            const Rows out = m->out.cast<float>();
            return std::vector<float>(out.data(), out.data() + out.size());
          }};
}

}  // namespace

Library make_library() {
  return {.version = EIGEN_VERSION_STRING,
          .set_thread_count = omp_set_num_threads,
          .operations = {{"relu_chain", eigen_relu_chain},
                         {"gelu_by_hand", eigen_gelu},
                         {"squared_distance", eigen_squared_distance},
                         {"remainder", eigen_remainder},
                         {"kalman", eigen_kalman}}};
}

}  // namespace bench
