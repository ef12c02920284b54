// The subcommands. Each gives an exit status, or throws what stopped it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "console.h"
#include "kiln/device.h"
#include "kiln/dtype.h"
#include "kiln/print.h"
#include "kiln/scheme.h"
#include "kiln/tolerance.h"

namespace kiln::command {

inline constexpr int exit_failure = 1;
inline constexpr int exit_usage = 2;
/// `diff` has the exit statuses of diff(1).
inline constexpr int exit_different = 1;
inline constexpr int exit_trouble = 2;

struct InspectRequest {
  std::string path;
  bool stats = false;
  bool json = false;
};

struct ShowRequest {
  std::string path;
  std::optional<std::string> name;
  PrintOptions print;
};

struct ConvertRequest {
  std::string input;
  std::string output;
  std::optional<DType> dtype;
  std::optional<Scheme> scheme;
  bool dequantize = false;
  bool allow_overflow = false;
  bool skip_unsupported = false;
  bool compress = false;
};

struct DiffRequest {
  std::string first;
  std::string second;
  Tolerance tolerance = {.absolute = 0, .relative = 0, .equal_nan = true};
  bool ignore_dtype = false;
};

struct RunRequest {
  std::string model;
  /// Each is FILE or NAME=FILE.
  std::vector<std::string> inputs;
  std::optional<std::string> output;
  Device device = Device::cpu();
  std::optional<int> threads;
  bool optimize = true;
  bool time = false;
  std::optional<int> runs;
  bool trace = false;
};

int inspect(const InspectRequest& request, const Console& console);
int show(const ShowRequest& request, const Console& console);
int convert(const ConvertRequest& request, const Console& console);
int diff(const DiffRequest& request, const Console& console);
int run_model(const RunRequest& request, const Console& console);
int info(const Console& console);

}  // namespace kiln::command
