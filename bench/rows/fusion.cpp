// Plain array code, beside the compilers that fuse it and the loops and libraries that a user would otherwise pick.
// workers/kiln/fusion.cpp has the expressions.
#include <fmt/core.h>

#include <numbers>

#include "rows/row.h"

namespace bench {
namespace {

Goal beside_compilers(double each = 0, double mean = 0) {
  return {.peers = {{"JAX"}, {"torch.compile"}}, .each = each, .mean = mean};
}

void add_beside_compilers(std::vector<Row>& rows) {
  const auto add = [&](const std::string& name, const Job& job) {
    rows.push_back({name, "fusion", job, {beside_compilers(0.95, 1.25)}});
  };
  for (const int log_size : {16, 24}) {
    add(fmt::format("12 operations 2^{}", log_size), {"twelve_operations", std::vector(3, Operand{{1 << log_size}})});
  }
  const Operand vector = {{1 << 18}};
  const Operand matrix = {{2048, 1024}};
  const Operand weight = {{1024}};
  const Operand points = {{1024, 64}};
  add("exp(a)*sin(b)+log(c) 2^18", {"exp_sin_log", {vector, vector, {.shape = vector.shape, .fill = Fill::positive}}});
  add("RMS norm by hand 2048x1024", {"rms_norm_by_hand", {matrix, weight}});
  add("softmax by hand 2048x1024", {"softmax_by_hand", {matrix}});
  add("stencil from slices 1024x1024", {"stencil", {{{1024, 1024}}}});
  add("pairwise distances 1024x1024x64", {"distances", {points, points}});
  rows.push_back({"layer norm by hand 2048x1024, gradients",
                  "array code",
                  {.operation = "layer_norm_by_hand", .operands = {matrix, weight, weight, matrix}, .gradients = true},
                  {beside_compilers()}});
}

// These peers use one thread.
void add_beside_serial_code(std::vector<Row>& rows) {
  const auto add = [&](const std::string& name, const Job& job, const char* peer, double goal) {
    rows.push_back({name, "array code", job, {{.peers = {{peer}}, .each = goal}}});
    rows.back().threads = Threads::one;
  };
  const Operand masses = {.shape = {1024, 1}, .fill = Fill::positive};
  const Operand image = {{1080, 1920, 3}, Type::u8, Fill::whole, 256};
  const Operand luma = {.shape = {3}, .values = {0.299F, 0.587F, 0.114F}};
  add("stencil into its own grid 1024x1024", {"stencil_in_place", {{{1024, 1024}}}}, "a plain loop", 0.7);
  add("N-body forces 1024x1024x3", {"n_body", {{{1024, 3}}, masses}}, "a plain loop", 1);
  add("channel sum 1080x1920x3 u8", {"channel_sum", {image, luma}}, "a plain loop", 0.7);
  add("Kalman F P F' + Q 6x6 f64", {"kalman", std::vector(3, Operand{{6, 6}, Type::f64})}, "Eigen", 0.5);

  const Operand x = {{1 << 18}, Type::f64};
  const Operand positive = {x.shape, Type::f64, Fill::positive};
  for (const Job& job : {Job{"atan2", {x, x}}, Job{"tan", {x}}, Job{"log1p", {positive}}, Job{"pow", {positive, x}}}) {
    add(job.operation + " 2^18 f64", job, "NumPy", 1);
    // Results are compared after rounding to f32, and the largest tangent would otherwise excuse a coarse error.
    rows.back().tolerance = 1e-9;
  }
}

}  // namespace

std::vector<Row> fusion_rows() {
  std::vector<Row> rows;
  add_beside_compilers(rows);
  add_beside_serial_code(rows);

  const Operand vector = {{1 << 18}};
  const Operand angles = {.shape = vector.shape, .scale = 100};
  const Operand turn = {.shape = {1}, .values = {2 * std::numbers::pi_v<float>}};
  rows.push_back({"x % m 2^18", "array code", {"remainder", {angles, turn}}, {{.peers = {{"Eigen"}}, .each = 0.5}}});
  rows.push_back({"first call of an expression 2^18",
                  "array code",
                  {"new_expression", {vector, vector}},
                  {{.peers = {{"Kiln", "a later call"}}, .most_delay = 1e-3}}});
  rows.push_back({.name = "pairwise distances 4096x4096x64: peak memory",
                  .group = "array code",
                  .job = {"distances", std::vector(2, Operand{{4096, 64}})},
                  .goals = {{.peers = {{"Kiln", "result alone"}}, .each = 0.9}},
                  .measure = Measure::bytes,
                  .threads = Threads::one});
  return rows;
}

}  // namespace bench
