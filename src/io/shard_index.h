// The JSON file that says which shard of a model holds each tensor.
#pragma once

#include <map>
#include <string>

#include "io/common/source.h"

namespace kiln::detail::io {

struct ShardIndex {
  /// For each tensor, the file that holds it, which is within the index's folder.
  std::map<std::string, std::string> shard_of;
};

ShardIndex read_shard_index(const Source& source);

}  // namespace kiln::detail::io
