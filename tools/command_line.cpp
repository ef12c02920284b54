// The only source that includes CLI11, which is slow to compile.
#include "command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <cmath>
#include <limits>
#include <map>
#include <ostream>

#include "commands.h"
#include "kiln/about.h"
#include "kiln/error.h"
#include "quantizer.h"
#include "text.h"

namespace kiln::command {
namespace {

constexpr const char* any_file =
    "A .safetensors, .gguf, .npy, .npz, PyTorch or .onnx file, or a sharded model's folder";

CLI::App* add_inspect(CLI::App& app, InspectRequest& request) {
  CLI::App* command = app.add_subcommand("inspect", "List a file's metadata and tensors, and a model's operators");
  command->add_option("FILE", request.path, any_file)->required();
  command->add_flag("--stats", request.stats, "Read the elements: range, mean, NaN and infinity counts, histogram");
  command->add_flag("--json", request.json, "Write JSON, with the metadata in full");
  return command;
}

CLI::App* add_show(CLI::App& app, ShowRequest& request) {
  CLI::App* command = app.add_subcommand("show", "Print a tensor");
  command->add_option("FILE", request.path, any_file)->required();
  command->add_option("NAME", request.name, "The tensor's name, unless it is the only one");
  command->add_option("--precision", request.print.precision, "Decimals of each float")->check(CLI::Range(0, 1074));
  command->add_flag_callback(
      "--all", [&] { request.print.threshold = std::numeric_limits<std::int64_t>::max(); },
      "Print every element, not just the edges of a large tensor");
  return command;
}

CLI::App* add_convert(CLI::App& app, ConvertRequest& request) {
  CLI::App* command = app.add_subcommand("convert", "Write a file's tensors in another format, dtype or scheme");
  command->add_option("IN", request.input, any_file)->required();
  command->add_option("OUT", request.output, "A .safetensors, .gguf, .npz or .npy file, which may be IN")->required();
  static const std::map<std::string, DType> dtypes = {{"f64", DType::f64},   {"f32", DType::f32},
                                                      {"f16", DType::f16},   {"bf16", DType::bf16},
                                                      {"c128", DType::c128}, {"c64", DType::c64}};
  const auto choose = [&](const std::string& name) { request.dtype = dtypes.at(name); };
  CLI::Option* dtype = command->add_option_function<std::string>(
      "--dtype", choose, "The dtype of the tensors of its kind that are not quantized");
  dtype->check(CLI::IsMember(dtypes));
  command->add_flag("--allow-overflow", request.allow_overflow, "Let values too large for it become infinite")
      ->needs(dtype);
  command->add_flag("--skip-unsupported", request.skip_unsupported, "Leave out tensors of types that Kiln cannot load");
  const auto choose_scheme = [&](const std::string& text) {
    try {
      request.scheme = Scheme::parse(lower_case(text));
      check_has_encoder(*request.scheme);
    } catch (const ValueError& error) {
      throw CLI::ValidationError("--quantize", error.what());
    }
  };
  command
      ->add_option_function<std::string>(
          "--quantize", choose_scheme,
          "Quantize the matrices, as q8_0, q4_k or 'int4_affine.per_block(32)', and report sizes and errors")
      ->type_name("SCHEME");
  command->add_flag("--dequantize", request.dequantize, "First turn the quantized tensors into f32");
  command->add_flag("--compress", request.compress, "Deflate an .npz");
  return command;
}

CLI::App* add_diff(CLI::App& app, DiffRequest& request) {
  CLI::App* command = app.add_subcommand("diff", "Compare the tensors of two files");
  command->add_option("A", request.first, any_file)->required();
  command->add_option("B", request.second, "The reference")->required();
  const auto add_tolerance = [&](const char* name, double& setting, const char* description) {
    const auto set = [name, &setting](double value) {
      if (!std::isfinite(value) || value < 0) throw CLI::ValidationError(name, "must be finite, and 0 or more");
      setting = value;
    };
    command->add_option_function<double>(name, set, description);
  };
  add_tolerance("--atol", request.tolerance.absolute, "Absolute tolerance; 0 by default");
  add_tolerance("--rtol", request.tolerance.relative, "Relative tolerance; 0 by default");
  command->add_flag("--ignore-dtype", request.ignore_dtype, "Compare only the values of tensors of one kind");
  command->footer(
      "Floats and complex numbers match if |a - b| <= atol + rtol * |b|, or both are NaN. Integers must be equal.\n"
      "Exits with 0 if the files match, 1 if they differ, and 2 on trouble.");
  return command;
}

CLI::App* add_run(CLI::App& app, RunRequest& request) {
  CLI::App* command = app.add_subcommand("run", "Run an ONNX model");
  command->add_option("MODEL", request.model, "An .onnx file")->required();
  command
      ->add_option("-i,--input", request.inputs,
                   "A file of tensors named as the model's inputs, or of one tensor for NAME; may be repeated")
      ->type_name("[NAME=]FILE")
      ->allow_extra_args(false);
  command
      ->add_option("-o,--output", request.output,
                   "A .safetensors, .gguf, .npz or .npy file for the outputs, which are summarized without it")
      ->type_name("FILE");
  const auto choose_device = [&](const std::string& text) {
    try {
      request.device = Device::parse(text);
    } catch (const ValueError& error) {
      throw CLI::ValidationError("--device", error.what());
    }
  };
  command->add_option_function<std::string>("--device", choose_device, "cpu by default, or one that 'kiln info' lists")
      ->type_name("DEVICE");
  command->add_option("--threads", request.threads, "Threads on the CPU; KILN_THREADS or all by default")
      ->check(CLI::Range(1, 1024).description(""))
      ->type_name("N");
  CLI::Option* time = command->add_flag("--time", request.time, "Time the loading, the first run and repeated runs");
  command->add_option("--runs", request.runs, "The repeated runs; as many as take a second by default")
      ->check(CLI::Range(1, 1'000'000).description(""))
      ->type_name("N")
      ->needs(time);
  command->add_flag("--trace", request.trace, "List each node's outputs and time, and totals by operator");
  command->add_flag_callback("--no-optimize", [&] { request.optimize = false; }, "Run each node as the file has it");
  command->footer(
      "An .npy, or an .npz without names, gives the required inputs in their order.\n"
      "The tensors of a sequence x are named x.0, x.1 and so on.");
  return command;
}

}  // namespace

int run(const std::vector<std::string>& arguments, const Console& console) {
  InspectRequest to_inspect;
  ShowRequest to_show;
  ConvertRequest to_convert;
  DiffRequest to_diff;
  RunRequest to_run;

  CLI::App app("Inspects, converts and compares files of tensors, and runs ONNX models.", "kiln");
  app.set_version_flag("--version", "kiln " + version());
  app.require_subcommand(0, 1);
  const CLI::App* inspecting = add_inspect(app, to_inspect);
  const CLI::App* showing = add_show(app, to_show);
  const CLI::App* converting = add_convert(app, to_convert);
  const CLI::App* diffing = add_diff(app, to_diff);
  const CLI::App* running = add_run(app, to_run);
  const CLI::App* informing = app.add_subcommand("info", "Print the version, instruction set, threads and devices");

  const auto failure = [&] { return diffing->parsed() ? exit_trouble : exit_failure; };
  int status = 0;
  try {
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
    if (inspecting->parsed()) {
      status = inspect(to_inspect, console);
    } else if (showing->parsed()) {
      status = show(to_show, console);
    } else if (converting->parsed()) {
      status = convert(to_convert, console);
    } else if (diffing->parsed()) {
      status = diff(to_diff, console);
    } else if (running->parsed()) {
      status = run_model(to_run, console);
    } else if (informing->parsed()) {
      status = info(console);
    } else {
      console.err << app.help();
      status = exit_usage;
    }
  } catch (const CLI::Success& request) {
    app.exit(request, console.out, console.err);
  } catch (const CLI::ParseError& error) {
    const std::string within = app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name() + " ";
    console.report(error.what());
    console.err << "Try 'kiln " << within << "--help'.\n";
    status = exit_usage;
  } catch (const std::exception& error) {
    console.report(error.what());
    status = failure();
  }
  if (console.out.flush()) return status;
  console.report("cannot write to standard output");
  return failure();
}

}  // namespace kiln::command
