// Matrix products, beside the libraries that specialize in them.
#include <fmt/core.h>

#include <array>

#include "rows/row.h"

namespace bench {
namespace {

using Dimensions = std::array<std::int64_t, 3>;

// Reading limits a product of a few rows with a matrix that no cache holds, and arithmetic limits any other.
Row matmul_row(const char* group, const char* layout, const Dimensions& dimensions) {
  const auto [m, k, n] = dimensions;
  const std::int64_t bytes = k * n * std::int64_t{sizeof(float)};
  const bool streams = m <= 8 && bytes >= 64 << 20;
  Job job = matmul_job(m, k, n, layout);
  job.setting = 1;  // Kiln writes to the left operand before each call, since no peer can keep that one packed.
  return {.name = fmt::format("matmul {} {}x{}x{}", layout, m, k, n),
          .group = group,
          .job = job,
          .goals = {{.peers = {{"oneDNN"}, {"oneDNN", "reordered"}, {"OpenBLAS"}}, .each = 0.9, .mean = 1}},
          .ceiling = streams ? &read_bandwidth : &fma_peak,
          .amount = static_cast<double>(streams ? bytes : 2 * m * k * n)};
}

// No side can keep either operand packed. The peers never do so unasked, so only Kiln has to write to both.
Row after_write(Row row) {
  row.name += ", written";
  row.job.setting = 2;
  std::erase_if(row.goals[0].peers, [](const Peer& peer) { return peer.variant == "reordered"; });
  return row;
}

void add_every_layout(std::vector<Row>& rows) {
  constexpr Dimensions shapes[] = {{64, 64, 64},     {256, 256, 256}, {1024, 1024, 1024}, {2048, 2048, 2048},
                                   {128, 3072, 768}, {1, 4096, 4096}, {1000, 999, 1001}};
  for (const Dimensions& shape : shapes) {
    for (const char* layout : {"NN", "NT", "TN", "TT"}) {
      rows.push_back(matmul_row("matmul", layout, shape));
      rows.back().goals.push_back({.peers = {{"libtorch"}}});
    }
  }
}

void add_narrow(std::vector<Row>& rows) {
  const char* const group = "narrow matmul";
  for (const std::int64_t side : {1024, 4096}) {
    for (const std::int64_t m : {2, 4, 6, 8, 16}) rows.push_back(matmul_row(group, "NT", {m, side, side}));
    for (const std::int64_t m : {4, 12}) rows.push_back(matmul_row(group, "NN", {m, side, side}));
  }
  rows.push_back(after_write(matmul_row(group, "NT", {8, 1024, 1024})));
  rows.push_back(after_write(matmul_row(group, "NT", {128, 3072, 768})));
  // So long a depth is a batch, over which a weight's gradient is summed. Neither operand is then used twice.
  for (const char* layout : {"NN", "TN"}) {
    rows.push_back(after_write(matmul_row(group, layout, {64, 65536, 64})));
    rows.back().tolerance = 1e-4;  // A peer may add all 65536 terms in one chain.
  }
}

void add_batched(std::vector<Row>& rows) {
  constexpr std::int64_t batch = 4096;
  for (const auto [m, k, n] : {Dimensions{16, 16, 16}, Dimensions{12, 20, 18}}) {
    rows.push_back({fmt::format("matmul, {} of {}x{}x{}", batch, m, k, n),
                    "",
                    {"matmul", {{{batch, m, k}}, {{batch, k, n}}}},
                    {{.peers = {{"libtorch"}}, .each = 1.2}}});
  }
}

void add_bf16(std::vector<Row>& rows) {
  const auto add = [&](const char* layout, const Dimensions& dimensions) {
    Row row = matmul_row("matmul in bf16", layout, dimensions);
    row.name += ", bf16";
    for (Operand& operand : row.job.operands) operand.type = Type::bf16;
    row.goals = {{.peers = {{"oneDNN"}, {"oneDNN", "reordered"}}, .mean = 1}};
    // Both sides sum in f32 and round once, so their results are equal or neighbours, which are up to 2^-7 apart.
    row.tolerance += 0x1p-7;
    row.ceiling = nullptr;
    row.needs_bf16 = true;
    rows.push_back(row);
  };
  add("NN", {256, 256, 256});
  for (const char* layout : {"NN", "NT", "TN"}) add(layout, {1024, 1024, 1024});
  add("NN", {1000, 999, 1001});
  add("NT", {128, 3072, 768});
  rows.push_back(after_write(rows.back()));
  add("NT", {1, 4096, 4096});
  add("NT", {8, 4096, 4096});
}

}  // namespace

std::vector<Row> matmul_rows() {
  std::vector<Row> rows;
  add_every_layout(rows);
  add_narrow(rows);
  add_batched(rows);
  add_bf16(rows);
  return rows;
}

}  // namespace bench
