// Times Kiln beside its peers. To add a workload, give it a row under rows/, and its operation to each worker that
// takes part. To add a peer, write a worker, and list it in worker.cpp and, if it is C++, in CMakeLists.txt.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <stdexcept>
#include <thread>

#include "contest.h"
#include "datasets/fashion_mnist.h"
#include "record.h"
#include "report.h"

namespace bench {
namespace {

struct Options {
  std::vector<std::string> filters;
  std::vector<int> thread_counts = {1, 2};
  double seconds = 0;
  std::string json;
  bool amend = false;
  bool list = false;
  std::string data = datasets::FashionMnist::default_folder;
  Conditions conditions = this_machine();
};

std::vector<Row> chosen_rows(std::vector<Row> rows, const Options& options) {
  const auto matches = [](const Row& row, const std::string& filter) {
    return row.on_request ? row.name == filter : row.group == filter || row.name.find(filter) != std::string::npos;
  };
  for (const std::string& filter : options.filters) {
    if (std::ranges::none_of(rows, [&](const Row& row) { return matches(row, filter); })) {
      throw std::runtime_error(fmt::format("no row matches '{}'; --list gives their names", filter));
    }
  }
  std::erase_if(rows, [&](const Row& row) {
    if (options.filters.empty()) return row.on_request && !options.list;
    return std::ranges::none_of(options.filters, [&](const std::string& filter) { return matches(row, filter); });
  });
  if (options.conditions.avx2) {
    for (Row& row : rows) {
      row.ceiling = nullptr;
      std::erase_if(row.goals, [](const Goal& goal) {
        return !std::ranges::all_of(goal.peers, can_limit_instructions, &Peer::library);
      });
    }
    std::erase_if(rows, [](const Row& row) { return row.goals.empty() || row.threads == Threads::one; });
    if (rows.empty()) throw std::runtime_error("none of these rows has a peer that can be kept to AVX2");
  }
  return rows;
}

void leave_out_bf16_rows(std::vector<Row>& rows, const Options& options) {
  if (options.conditions.has_bf16 && !options.conditions.avx2) return;
  const std::size_t count = std::erase_if(
      rows, [&](const Row& row) { return row.needs_bf16 && std::ranges::count(options.filters, row.name) == 0; });
  if (count == 0) return;
  fmt::print("Left out: {} row(s) in bf16. {} no bf16 instructions, so the peers would refuse or emulate them.\n",
             count, options.conditions.avx2 ? "AVX2 has" : "This processor has");
}

std::vector<int> thread_counts_for(const Row& row, const Options& options) {
  if (row.threads == Threads::each) return options.thread_counts;
  return {row.threads == Threads::one ? 1 : std::ranges::max(options.thread_counts)};
}

Result run_row(Contest& contest, const Row& row, int threads, const Options& options) {
  if (!options.conditions.sweep) return contest.run(row, threads, options.seconds > 0 ? options.seconds : 1.5);
  // So brief a timing is easily upset, so a case that seems slow gets a longer one, which stands.
  const double seconds = options.seconds > 0 ? options.seconds : 0.06;
  const Result first = contest.run(row, threads, seconds);
  return std::ranges::all_of(first.comparisons, &Comparison::met) ? first : contest.run(row, threads, 3 * seconds);
}

void add_result(Record& record, const Result& result) {
  const auto earlier = std::ranges::find_if(record.results, [&](const Result& other) {
    return other.name == result.name && other.threads == result.threads;
  });
  if (earlier == record.results.end()) {
    record.results.push_back(result);
  } else {
    *earlier = result;
  }
}

// Returns whether every row could be checked and measured.
bool run_all(const Options& options) {
  const std::vector<Row> all =
      options.conditions.sweep ? sweep_rows() : table_rows(options.data, KILN_BENCH_CACHE "/models");
  std::vector<Row> rows = chosen_rows(all, options);
  if (options.list) {
    for (const Row& row : rows) fmt::print("{:<16}{}\n", row.group, row.name);
    return true;
  }
  leave_out_bf16_rows(rows, options);

  Record record = options.amend ? read_record(options.json) : Record{options.conditions};
  if (record.conditions != options.conditions) {
    throw std::runtime_error(options.json + " comes from another machine, compiler or kind of run");
  }
  std::vector<std::jthread> busy(options.conditions.busy_threads);
  for (std::jthread& thread : busy) {
    thread = std::jthread([](const std::stop_token& token) {
      while (!token.stop_requested()) {
      }
    });
  }

  Contest contest(options.conditions.avx2);
  const Report report(options.conditions, rows);
  for (const Row& row : rows) {
    for (const int threads : thread_counts_for(row, options)) {
      Result result = run_row(contest, row, threads, options);
      result.rerun = options.amend;
      report.print(result);
      add_result(record, result);
    }
    for (const auto& [library, version] : contest.versions()) record.versions[library] = version;
    record.means = geometric_means(record.results, all);
    // After each row, so that an interrupted run keeps what it found.
    if (!options.json.empty()) write_record(options.json, record);
  }
  report.finish(record, all);
  return std::ranges::all_of(record.results, [](const Result& result) { return result.error.empty(); });
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  bench::Options options;
  CLI::App app("Times Kiln beside its peers.");
  app.add_option("--filter", options.filters, "Only this group, or the rows whose name contains this");
  app.add_flag("--list", options.list, "Name the groups and rows, and run nothing");
  app.add_option("--threads", options.thread_counts, "The thread counts")->delimiter(',')->check(CLI::Range(1, 1024));
  app.add_option("--seconds", options.seconds, "The time for each row and thread count")
      ->check(CLI::Range(0.001, 600.0));
  CLI::Option* json = app.add_option("--json", options.json, "Write the results to this file");
  app.add_flag("--amend", options.amend, "Keep the file's other results, and mark these as rerun")->needs(json);
  app.add_flag("--sweep", options.conditions.sweep, "Search for cliffs beside libtorch instead");
  app.add_flag("--avx2", options.conditions.avx2, "Turn AVX-512 off on both sides");
  app.add_option("--busy", options.conditions.busy_threads, "Keep this many other threads spinning")
      ->check(CLI::Range(0, 1024));
  app.add_option("--data", options.data, "The folder with Fashion-MNIST's IDX files");
  CLI11_PARSE(app, argc, argv);
  return bench::run_all(options) ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
