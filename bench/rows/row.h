// The rows of the benchmark.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "ceilings.h"
#include "job.h"

namespace bench {

struct Peer {
  std::string library;
  std::string variant = {};

  std::string name() const { return variant.empty() ? library : library + ", " + variant; }
};

/// What is asked of Kiln beside the best of some peers. A zero asks nothing.
struct Goal {
  std::vector<Peer> peers;
  /// The least ratio of the row.
  double each = 0;
  /// The least geometric mean of the ratios in the row's group.
  double mean = 0;
  /// A share of the row's ceiling that serves in place of `each`.
  double or_share = 0;
  double most_bytes = 0;
  /// The most seconds that Kiln may take beyond the peer's time.
  double most_delay = 0;
};

enum class Measure : std::uint8_t {
  time,
  /// Of one run, with no check, where that takes most of a minute.
  time_once,
  /// In a new process.
  bytes,
};

/// Which of the run's thread counts a row is measured at.
enum class Threads : std::uint8_t { each, one, most };

struct Row {
  std::string name;
  std::string group;
  Job job;
  std::vector<Goal> goals;
  /// How far Kiln's result may be from a peer's, as a fraction of the largest magnitude in that.
  double tolerance = 1e-5;
  Measure measure = Measure::time;
  /// What limits the row, if one thing does, and the operations or bytes that a run takes at the least.
  const Ceiling* ceiling = nullptr;
  double amount = 0;
  /// How many times the usual budget its timing gets.
  double patience = 1;
  Threads threads = Threads::each;
  /// Kiln's variants of the job. All are timed, and the fastest counts.
  std::vector<std::string> variants = {""};
  /// Whether it is left out unless a filter gives its whole name.
  bool on_request = false;
  /// Whether the same holds on a processor without bf16 instructions, where the peers refuse or emulate them.
  bool needs_bf16 = false;
  /// The name of a row that does the same on less, and how many times that row's work this one does.
  std::string smaller = {};
  double work_growth = 0;
  /// Puts values from files into the job.
  std::function<void(Job&)> load = {};
};

/// `row` with the gradients of all its inputs, given one of the shape of its `result`.
inline Row with_gradients(Row row, const Sizes& result) {
  row.name += ", gradients";
  row.job.operands.push_back({result});
  row.job.gradients = true;
  return row;
}

/// `matmul` of [m, k] and [k, n]. `layout` is NN, NT, TN or TT, where T is an operand that is stored transposed.
inline Job matmul_job(std::int64_t m, std::int64_t k, std::int64_t n, const std::string& layout) {
  const auto matrix = [](std::int64_t rows, std::int64_t columns, char letter) {
    return letter == 'T' ? Operand{.shape = {columns, rows}, .axes = {1, 0}} : Operand{.shape = {rows, columns}};
  };
  return {"matmul", {matrix(m, k, layout[0]), matrix(k, n, layout[1])}};
}

/// `row` under `Autocast`, beside `peers` in bf16.
inline Row under_autocast(Row row, const std::vector<Peer>& peers, double tolerance) {
  row.name += ", bf16";
  row.group = "under autocast";
  row.job.autocast = true;
  row.goals = {{.peers = peers, .each = 0.95, .mean = 1.1}};
  row.tolerance = tolerance;
  row.needs_bf16 = true;
  return row;
}

std::vector<Row> fusion_rows();
std::vector<Row> linalg_rows();
std::vector<Row> matmul_rows();
std::vector<Row> convolution_rows();
std::vector<Row> fft_rows();
std::vector<Row> training_rows(const std::filesystem::path& fashion_mnist_folder);
std::vector<Row> lora_rows(const std::filesystem::path& models);
std::vector<Row> inference_rows(const std::filesystem::path& models);
std::vector<Row> onnx_rows(const std::filesystem::path& models);
std::vector<Row> table_rows(const std::filesystem::path& fashion_mnist_folder, const std::filesystem::path& models);
/// Many small cases beside libtorch, in search of cliffs.
std::vector<Row> sweep_rows();

}  // namespace bench
