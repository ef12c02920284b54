// Metadata values as GGUF stores them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kiln/metadata.h"

namespace kiln::detail {

/// Returns the dtype of a number or a bool. Strings and arrays have none.
std::optional<DType> dtype_for(MetadataType type);

struct MetadataAccess {
  /// One number or an array of them, from their bytes in this machine's order.
  static MetadataValue numbers(DType dtype, bool array, std::string bytes) {
    MetadataValue value(dtype, array);
    value.bytes_ = std::move(bytes);
    return value;
  }

  static const std::string& bytes(const MetadataValue& value) { return value.bytes_; }
  static const std::vector<std::string>& strings(const MetadataValue& value) { return value.strings_; }
  static const std::vector<MetadataValue>& arrays(const MetadataValue& value) { return value.arrays_; }
};

}  // namespace kiln::detail
