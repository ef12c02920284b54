#include "workers/footprint.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <stdexcept>

namespace bench {
namespace {

using Command = std::vector<std::string>;

// With no shell, which would take longer to start than Kiln does.
void run_command(Command command) {
  std::vector<char*> arguments(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  pid_t child = 0;
  int status = 0;
  if (posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) != 0 ||
      waitpid(child, &status, 0) != child || status != 0) {
    throw std::runtime_error(command[0] + " failed");
  }
}

struct ScratchOutput {
  ~ScratchOutput() { unlink(path.c_str()); }

  std::string path = std::filesystem::temp_directory_path() / ("kiln-bench-" + std::to_string(getpid()));
};

Task command_task(const Command& command) {
  const auto run = [command] {
    run_command(command);
    return std::vector<float>{};
  };
  return {.run = run, .result = run};
}

Task compile_task(const Footprint& footprint) {
  Command command = {KILN_BENCH_COMPILER, "-std=c++20", "-O2", "-c", "-o", "/dev/null", footprint.source};
  for (const std::string& folder : footprint.include_folders) command.insert(command.end(), {"-isystem", folder});
  return command_task(command);
}

Task start_task(const Footprint& footprint) {
  Task task = command_task({footprint.program});
  // A child's peak starts at its parent's, so a small program has to come between.
  task.bytes = [program = footprint.program] {
    const ScratchOutput report;
    run_command({"time", "--format=%M", "--output=" + report.path, program});
    double kibibytes = 0;
    std::ifstream(report.path) >> kibibytes;
    return 1024 * kibibytes;
  };
  return task;
}

Task strip_task(const Footprint& footprint) {
  const auto bytes = [strip = footprint.strip] {
    const ScratchOutput library;
    Command command = strip;
    command.push_back(library.path);
    run_command(command);
    return static_cast<double>(std::filesystem::file_size(library.path));
  };
  return {.run = {}, .result = {}, .bytes = bytes};
}

}  // namespace

Operations footprint_operations(const Footprint& footprint) {
  return {{"compile", [footprint](const Job&) { return compile_task(footprint); }},
          {"start", [footprint](const Job&) { return start_task(footprint); }},
          {"strip", [footprint](const Job&) { return strip_task(footprint); }}};
}

}  // namespace bench
