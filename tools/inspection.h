// What `inspect` finds, and its two ways to write that.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <vector>

#include "kiln/files.h"
#include "kiln/onnx.h"
#include "summary.h"

namespace kiln::command {

struct InspectedTensor {
  TensorInfo info;
  std::optional<Summary> summary = {};

  bool has_summary_of_magnitudes() const { return summary && kind_of(*info.dtype) == Complex; }
};

struct Inspection {
  TensorFile file;
  std::optional<OnnxFile> model;
  bool with_stats = false;
  std::vector<InspectedTensor> tensors = {};
  std::uint64_t elements = 0;
  std::uint64_t bytes = 0;
};

/// The table of tensors with which a listing ends.
void write_tensors(std::ostream& out, const std::vector<InspectedTensor>& tensors, bool with_stats);
void write_listing(std::ostream& out, const Inspection& inspection);
void write_json(std::ostream& out, const Inspection& inspection);

}  // namespace kiln::command
