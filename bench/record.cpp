#include "record.h"

#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <thread>

namespace bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Measurement, median, spread, least, samples)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Comparison, libraries, best, ratio, goal, met, mean_goal)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Result, name, group, threads, unit, kiln, kiln_variants, peers, comparisons,
                                   rate_unit, rate, ceiling, error, rerun)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Conditions, processor, cores, has_bf16, compiler, sweep, avx2, busy_threads)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record, conditions, versions, results, means)

Conditions this_machine() {
  Conditions conditions = {.processor = "unknown processor",
                           .cores = static_cast<int>(std::thread::hardware_concurrency()),
                           .compiler = KILN_BENCH_COMPILER_NAME};
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) conditions.processor = line.substr(line.find(':') + 2);
    // x86 lists avx512_bf16, and Arm lists bf16.
    if (line.starts_with("flags") || line.starts_with("Features")) {
      conditions.has_bf16 = line.find("bf16") != std::string::npos;
    }
  }
  return conditions;
}

Record read_record(const std::string& path) try {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read " + path);
  return nlohmann::json::parse(file).get<Record>();
} catch (const nlohmann::json::exception& error) {
  throw std::runtime_error(path + " is no record of a benchmark: " + error.what());
}

void write_record(const std::string& path, const Record& record) {
  if (!(std::ofstream(path) << nlohmann::json(record).dump(1) << '\n' << std::flush)) {
    throw std::runtime_error("cannot write " + path);
  }
}

}  // namespace bench
