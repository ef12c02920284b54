// `kiln run` runs an ONNX model on the tensors of files.
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <ostream>
#include <utility>

#include "commands.h"
#include "file_access.h"
#include "inspection.h"
#include "kiln/error.h"
#include "kiln/nn/parameters.h"
#include "kiln/threads.h"
#include "model_values.h"
#include "stopwatch.h"
#include "table.h"
#include "text.h"
#include "trace.h"

namespace kiln::command {
namespace {

ModelValues finished_run(const OnnxModel& model, const ModelValues& inputs, Device device) {
  ModelValues outputs = model.run(inputs);
  for (const auto& output : outputs) evaluate(output.second);
  synchronize(device);
  return outputs;
}

/// The seconds of each run, from the least.
std::vector<double> repeated_runs(const OnnxModel& model, const ModelValues& inputs, const RunRequest& request) {
  const Stopwatch all;
  std::vector<double> times;
  const auto is_enough = [&] {
    if (request.runs) return std::ssize(times) >= *request.runs;
    return times.size() >= 1000 || (times.size() >= 5 && all.seconds() >= 1);
  };
  while (!is_enough()) {
    const Stopwatch one;
    finished_run(model, inputs, request.device);
    times.push_back(one.seconds());
  }
  std::ranges::sort(times);
  return times;
}

void write_times(std::ostream& out, double load, double first, const std::vector<double>& times, Device device) {
  const double median = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
  const std::string where =
      device == Device::cpu() ? counted(static_cast<std::uint64_t>(thread_count()), "thread") : to_string(device);
  write_table(out, "<><",
              {{"load", time_text(load)},
               {"first run", time_text(first)},
               {"median", time_text(median), fmt::format("of {} on {}", counted(times.size(), "more run"), where)},
               {"fastest", time_text(times.front())},
               {"slowest", time_text(times.back())}});
}

void write_summary(std::ostream& out, const NamedTensors& tensors) {
  std::vector<InspectedTensor> summaries;
  for (const auto& [name, x] : tensors) {
    summaries.push_back({{.name = name, .shape = x.shape(), .stored_bytes = x.byte_size(), .dtype = x.dtype()},
                         summarize(x.to(Device::cpu()))});
  }
  write_tensors(out, summaries, true);
}

/// A run may take long, so what is known to stop the write is found before it.
void check_run_output(const std::string& output, const RunRequest& request, const OnnxModel& model,
                      const std::vector<InputSource>& sources) {
  if (format_to_write(output) == FileFormat::npy && model.outputs().size() != 1) {
    throw FileError(fmt::format("{}: an .npy holds one tensor, and the model has {}; write an .npz", output,
                                counted(model.outputs().size(), "output")));
  }
  std::error_code error;
  if (!std::filesystem::exists(output, error)) return;
  check_not_overwritten(output, request.model, "the model");
  check_data_not_overwritten(output, inspect_onnx(request.model));
  for (const InputSource& source : sources) {
    check_not_overwritten(output, source.path, "an input");
    check_not_overwritten(output, std::filesystem::path(source.path) / std::filesystem::path(output).filename(),
                          "in the folder of an input");
  }
}

}  // namespace

int run_model(const RunRequest& request, const Console& console) {
  if (request.output) format_to_write(*request.output);
  if (request.threads) set_thread_count(*request.threads);
  const Stopwatch loading;
  OnnxModel model(request.model, {.optimize = request.optimize});
  if (request.device != Device::cpu()) nn::to(model, request.device);
  synchronize(request.device);
  const double load_seconds = loading.seconds();

  std::vector<InputSource> sources;
  sources.reserve(request.inputs.size());
  for (const std::string& argument : request.inputs) sources.push_back(input_source(argument, model));
  if (request.output) check_run_output(*request.output, request, model, sources);
  const ModelValues inputs = read_inputs(sources, model, request.device, console);

  const Stopwatch running;
  const ModelValues outputs = finished_run(model, inputs, request.device);
  const double first_seconds = running.seconds();

  bool has_written = false;
  const auto section = [&]() -> std::ostream& { return console.out << (std::exchange(has_written, true) ? "\n" : ""); };
  const NamedTensors tensors = tensors_of_outputs(outputs, model, console);
  if (request.output) {
    save(*request.output, tensors);
  } else if (!tensors.empty()) {
    write_summary(section(), tensors);
  }
  if (request.trace) write_trace(section(), model, inputs, request.device);
  if (request.time) {
    const std::vector<double> times = repeated_runs(model, inputs, request);
    write_times(section(), load_seconds, first_seconds, times, request.device);
  }
  return 0;
}

}  // namespace kiln::command
