// Times Kiln beside its peers. To add a workload, give it a function in library.h, which Kiln and the peers under
// libraries/ override, and a row in workloads.cpp. To add a peer, derive from `Library` and list it here.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "contest.h"
#include "datasets/fashion_mnist.h"
#include "report.h"

namespace bench {
namespace {

void run_all(std::vector<Workload> workloads, const std::vector<int>& thread_counts) {
  Libraries libraries;
  for (const auto make : {make_kiln, make_libtorch, make_torch_optim, make_onednn}) libraries.push_back(make());
  print_preamble(libraries);

  for (const int threads : thread_counts) {
    if (workloads.empty()) break;
    Table table(threads);
    for (const Ceiling* ceiling : {&fma_peak, &read_bandwidth}) {
      table.add(*ceiling, time_alternating({[&] { ceiling->run(threads); }}).front());
    }
    for (const Workload& workload : workloads) table.add(workload, run_contest(workload, libraries, threads));
    table.finish();
    std::erase_if(workloads, [](const Workload& workload) { return !workload.threaded; });
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  std::string filter;
  std::vector<int> thread_counts = {1, 2};
  std::string folder = datasets::FashionMnist::default_folder;
  CLI::App app("Times Kiln beside its peers.");
  app.add_option("--filter", filter, "Only the workloads whose name or group contains this");
  app.add_option("--threads", thread_counts, "The thread counts")->delimiter(',')->check(CLI::Range(1, 1024));
  app.add_option("--data", folder, "The folder with Fashion-MNIST's IDX files");
  CLI11_PARSE(app, argc, argv);

  std::vector<bench::Workload> chosen;
  std::string names;
  for (const bench::Workload& workload : bench::all_workloads(folder)) {
    if ((workload.name + '\n' + workload.group).find(filter) != std::string::npos) chosen.push_back(workload);
    names += "\n  " + workload.name;
  }
  if (chosen.empty()) throw std::runtime_error(fmt::format("'{}' matches none of the workloads:{}", filter, names));

  bench::run_all(std::move(chosen), thread_counts);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
