// The rows of the benchmark.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "ceilings.h"
#include "library.h"

namespace bench {

struct Workload {
  std::string name;
  /// The workloads of a group also get the geometric mean of their ratios.
  std::string group = {};
  /// Makes the inputs, which are the same on every call, and hands them to the library.
  std::function<Task(const Library&)> prepare;
  /// How far Kiln's result may be from a peer's, as a fraction of the largest magnitude in that.
  double tolerance = 1e-5;
  /// What limits the workload, if one thing does, and the operations or bytes that a run takes at the least.
  const Ceiling* ceiling = nullptr;
  double amount = 0;
  /// False if the thread count has no bearing, so that one measurement is enough.
  bool threaded = true;
};

std::vector<Workload> all_workloads(const std::filesystem::path& fashion_mnist_folder);

}  // namespace bench
