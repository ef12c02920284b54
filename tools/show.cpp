// `kiln show` prints one tensor of a file.
#include <fmt/format.h>

#include <ostream>

#include "commands.h"
#include "file_access.h"
#include "kiln/error.h"
#include "kiln/files.h"
#include "text.h"

namespace kiln::command {
namespace {

/// The tensor that the request names, as the file has it or as `inspect` prints it.
std::string requested_name(const ShowRequest& request, const TensorFile& file) {
  const std::vector<std::string>& names = file.names();
  if (!request.name) {
    if (names.size() == 1) return names[0];
    throw FileError(fmt::format("{} holds {}; give the name of one", request.path, counted(names.size(), "tensor")));
  }
  if (file.contains(*request.name)) return *request.name;
  for (const std::string& name : names) {
    if (escaped(name) == *request.name) return name;
  }
  const std::string* near = nearest_name(*request.name, names);
  const std::string advice =
      near != nullptr ? fmt::format("did you mean \"{}\"?", escaped(*near)) : "'kiln inspect' lists the names";
  throw FileError(fmt::format("{} has no tensor \"{}\"; {}", request.path, *request.name, advice));
}

}  // namespace

int show(const ShowRequest& request, const Console& console) {
  const TensorFile file = open_file(request.path).tensors;
  console.out << to_string(file.at(requested_name(request, file)), request.print) << '\n';
  return 0;
}

}  // namespace kiln::command
