// `kiln inspect` collects the descriptions of a file's tensors, and on request their statistics.
#include <algorithm>

#include "commands.h"
#include "file_access.h"
#include "inspection.h"
#include "kiln/error.h"

namespace kiln::command {
namespace {

/// Broadcast views can claim any size, so a total stops at the largest number rather than wraps.
void add_to_total(std::uint64_t& total, std::int64_t amount) {
  total += std::min(static_cast<std::uint64_t>(amount), ~total);
}

}  // namespace

int inspect(const InspectRequest& request, const Console& console) {
  OpenedFile opened = open_file(request.path);
  Inspection inspection{opened.tensors, std::move(opened.model), request.stats};
  const TensorFile& file = inspection.file;
  int status = 0;
  Progress progress(console, file.names().size());
  inspection.tensors.reserve(file.names().size());
  for (const std::string& name : file.names()) {
    InspectedTensor& tensor = inspection.tensors.emplace_back(InspectedTensor{file.info(name)});
    if (tensor.info.has_shape) add_to_total(inspection.elements, element_count(tensor.info.shape));
    add_to_total(inspection.bytes, tensor.info.stored_bytes);
    // Asking for a damaged member gives the cause.
    if (!(request.stats && tensor.info.numeric) && !tensor.info.damaged) continue;

    progress.start(name);
    try {
      tensor.summary = summarize(file.at(name));
    } catch (const FileError& error) {
      progress.clear();
      console.report(error.what());
      status = exit_failure;
    }
  }
  progress.clear();
  (request.json ? write_json : write_listing)(console.out, inspection);
  return status;
}

}  // namespace kiln::command
