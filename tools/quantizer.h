// What `convert --quantize` does to each tensor, and its report.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

#include "kiln/any_tensor.h"
#include "kiln/files.h"
#include "kiln/scheme.h"
#include "table.h"

namespace kiln::command {

/// Throws `ValueError` if Kiln can only read this scheme.
void check_has_encoder(const Scheme& scheme);

class Quantizer {
 public:
  explicit Quantizer(const Scheme& scheme);

  const Scheme& fallback() const { return fallback_; }
  /// The scheme that was asked for, or its fallback if the rows of this shape are not whole blocks of that.
  const Scheme& scheme_for(const Shape& shape) const;

  /// Why a tensor is to be left alone, or nothing if it is to be quantized. It is made only if its values matter.
  std::string objection(const LazyTensor& x, bool llama_needs_floats) const;

  /// Adds a line to the report, once the tensor is as it will be written.
  void record(const std::string& name, const AnyTensor& before, const AnyTensor& after, const std::string& objection);
  void write_report(std::ostream& out) const;

 private:
  Scheme scheme_;
  /// This is `scheme_` itself if there is no scheme with smaller blocks.
  Scheme fallback_;
  std::vector<Row> rows_ = {{"name", "shape", "scheme", "before", "after", "error", "largest", "left alone"}};
  std::uint64_t quantized_ = 0;
  std::uint64_t fell_back_ = 0;
  std::uint64_t bytes_before_ = 0;
  std::uint64_t bytes_after_ = 0;
};

}  // namespace kiln::command
