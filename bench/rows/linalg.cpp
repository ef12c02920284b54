// Factorizations, of many small matrices and of a large one.
#include <fmt/core.h>

#include <cmath>

#include "rows/row.h"
#include "workers/values.h"

namespace bench {
namespace {

// Makes the random matrices well conditioned, by adding more than their norm to one element of each row. On the
// diagonal that makes them positive definite. If `scattered`, most are elsewhere, so that a solver has to pivot.
void strengthen(Job& job, bool scattered) {
  Operand& a = job.operands[0];
  const std::int64_t n = a.shape.back();
  const Floats values = values_of(job, 0);
  a.values.assign(values.get(), values.get() + size_of(a.shape));
  for (std::int64_t row = 0; row < size_of(a.shape) / n; ++row) {
    const std::int64_t shift = scattered ? row / n + 1 : 0;
    a.values[row * n + (row + shift) % n] += 2 * std::sqrt(static_cast<float>(n)) + 5;
  }
}

Row linalg_row(const std::string& operation, std::int64_t count, std::int64_t n, Type type) {
  Row row = {.name = fmt::format("{} {}x{}", operation, n, n),
             .group = "linear algebra",
             .job = {operation, {{{count, n, n}, type}}},
             .goals = {{.peers = {{"libtorch on Kiln's LAPACK"}}, .each = 0.95}, {.peers = {{"libtorch"}}}},
             .tolerance = 1e-4};
  if (count > 1) {
    row.name = fmt::format("{}, {} of {}x{}{}", operation, count, n, n, type == Type::f64 ? ", f64" : "");
    row.goals = {{.peers = {{"libtorch"}}, .each = 3}};
  }
  if (operation == "solve") row.job.operands.push_back({{count, n, 1}, type});
  if (operation == "solve" || operation == "cholesky") {
    row.load = [](Job& job) { strengthen(job, job.operation == "solve"); };
  }
  return row;
}

}  // namespace

std::vector<Row> linalg_rows() {
  std::vector<Row> rows;
  for (const char* operation : {"solve", "cholesky", "qr", "svd", "eigh"}) {
    // Of the small cases, the larger matrices in f64 are the hardest for Kiln, since a vector holds the fewest.
    rows.insert(rows.end(), {linalg_row(operation, 10'000, 3, Type::f32), linalg_row(operation, 10'000, 8, Type::f64),
                             linalg_row(operation, 1, 1024, Type::f32)});
  }
  return rows;
}

}  // namespace bench
