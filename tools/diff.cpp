// `kiln diff` compares the tensors of two files.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ostream>

#include "commands.h"
#include "file_access.h"
#include "kiln/error.h"
#include "kiln/files.h"
#include "kiln/quantization.h"
#include "mismatch.h"
#include "text.h"

namespace kiln::command {
namespace {

std::string dtype_or_scheme(const AnyTensor& x) {
  return x.dtype() == DType::qfloat ? to_string(scheme_of(x)) : to_string(x.dtype());
}

std::vector<std::string> differences(const AnyTensor& a, const AnyTensor& b, const DiffRequest& request) {
  std::vector<std::string> found;
  if (a.shape() != b.shape()) {
    found.push_back(fmt::format("shape {} vs {}", to_string(a.shape()), to_string(b.shape())));
  }
  if (request.ignore_dtype ? a.kind() != b.kind() : dtype_or_scheme(a) != dtype_or_scheme(b)) {
    found.push_back(fmt::format("dtype {} vs {}", dtype_or_scheme(a), dtype_or_scheme(b)));
  }
  if (a.shape() != b.shape() || a.kind() != b.kind()) return found;

  if (const std::optional<Mismatch> mismatch = find_mismatch(a, b, request.tolerance)) {
    found.push_back(fmt::format(
        "{} of {} {}, most at {}: {} vs {} (by {})", grouped(static_cast<std::uint64_t>(mismatch->count)),
        counted(static_cast<std::uint64_t>(a.size()), "element"), mismatch->count == 1 ? "differs" : "differ",
        to_string(mismatch->worst), mismatch->first, mismatch->second, mismatch->distance));
  }
  return found;
}

}  // namespace

int diff(const DiffRequest& request, const Console& console) {
  const TensorFile first = open_file(request.first).tensors;
  const TensorFile second = open_file(request.second).tensors;
  std::vector<std::string> names = first.names();
  for (const std::string& name : second.names()) {
    if (!first.contains(name)) names.push_back(name);
  }
  std::erase_if(names, [&](const std::string& name) {
    const auto has_numbers = [&](const TensorFile& file) { return file.contains(name) && file.info(name).numeric; };
    if (has_numbers(first) || has_numbers(second)) return false;
    console.report(fmt::format("{}: not compared, since it is not numbers", escaped(name)));
    return true;
  });

  std::size_t different = 0;
  bool trouble = false;
  Progress progress(console, names.size());
  for (const std::string& name : names) {
    progress.start(name);
    try {
      std::vector<std::string> found;
      if (first.contains(name) && second.contains(name)) {
        found = differences(first.at(name), second.at(name), request);
      } else {
        found = {"only in " + printable(first.contains(name) ? request.first : request.second)};
      }
      if (found.empty()) continue;
      ++different;
      progress.clear();
      console.out << fmt::format("{}: {}\n", escaped(name), fmt::join(found, "; "));
    } catch (const FileError& error) {
      progress.clear();
      console.report(error.what());
      trouble = true;
    }
  }
  progress.clear();
  if (different > 0) {
    console.out << fmt::format("{} of {} {}\n", grouped(different), counted(names.size(), "tensor"),
                               different == 1 ? "differs" : "differ");
  }
  return trouble ? exit_trouble : different > 0 ? exit_different : 0;
}

}  // namespace kiln::command
