#include "io/shard_index.h"

#include <filesystem>

#include "io/common/errors.h"
#include "io/common/json.h"
#include "io/common/limits.h"

namespace kiln::detail::io {
namespace {

/// The one spelling of a shard's name. Only the name is checked, for in Hugging Face's cache every file is a link out
/// of its folder.
std::string checked_shard_name(const Source& index, std::string_view name) {
  constexpr std::size_t longest = 1024;
  if (!name.empty() && name.size() <= longest && name.find('\0') == std::string_view::npos) {
    const std::filesystem::path path = name;
    if (path.is_relative() && std::find(path.begin(), path.end(), "..") == path.end()) return path.lexically_normal();
  }
  fail_load(index.path(), "the shard {} is not a file within the index's folder", in_quotes(name));
}

}  // namespace

ShardIndex read_shard_index(const Source& source) {
  const std::string& path = source.path();
  if (source.size() > max_header_bytes) {
    fail_load(path, "this JSON has {} bytes, over the limit of {} for an index", source.size(), max_header_bytes);
  }
  ShardIndex index;
  walk_json(source, "the index", [&](const JsonValue& value) {
    if (value.path.size() != 2 || value.path[0] != "weight_map") return;
    const std::string& name = value.path[1];
    if (value.type != JsonValue::Type::string) fail_load(path, "tensor {}: its shard is not a string", in_quotes(name));
    if (index.shard_of.size() == max_tensors) fail_load(path, "it has more tensors than the limit of {}", max_tensors);
    if (!index.shard_of.emplace(name, checked_shard_name(source, value.text)).second) {
      fail_load(path, "two tensors are named {}", in_quotes(name));
    }
  });
  if (index.shard_of.empty())
    fail_load(path, "this is JSON, but not the index of a sharded model: no \"weight_map\" lists tensors");
  return index;
}

}  // namespace kiln::detail::io
