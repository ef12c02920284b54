// A matrix product as BLAS takes it.
#pragma once

#include <cstdint>
#include <functional>

#include "workers/library.h"
#include "workers/values.h"

namespace bench {

/// `c` [m, n] is `a` [m, k] times `b` [k, n]. A transposed operand is stored with its axes the other way round.
struct Matrices {
  explicit Matrices(const Job& job)
      : a_transposed(!job.operands[0].axes.empty()),
        b_transposed(!job.operands[1].axes.empty()),
        m(static_cast<int>(job.operands[0].shape[a_transposed ? 1 : 0])),
        k(static_cast<int>(job.operands[0].shape[a_transposed ? 0 : 1])),
        n(static_cast<int>(job.operands[1].shape[b_transposed ? 0 : 1])),
        a(values_of(job, 0)),
        b(values_of(job, 1)),
        c(allocate_floats(size_of({m, n}))) {}

  /// The task keeps the matrices.
  Task task(const std::function<void()>& multiply) const {
    return {.run = multiply, .result = [*this, multiply] {
              multiply();
              return std::vector<float>(c.get(), c.get() + size_of({m, n}));
            }};
  }

  bool a_transposed;
  bool b_transposed;
  int m;
  int k;
  int n;
  Floats a;
  Floats b;
  Floats c;
};

}  // namespace bench
