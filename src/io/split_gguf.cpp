// Finds the parts of a split GGUF model by their names, checks that they belong together, and joins them.
#include "io/split_gguf.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "io/common/errors.h"
#include "io/common/limits.h"
#include "io/common/metadata.h"
#include "io/gguf/gguf.h"
#include "io/recognize.h"

namespace kiln::detail::io {
namespace {

/// The index of a part counts from 0, and the number in its name from 1.
constexpr const char* split_index_key = "split.no";
constexpr const char* split_count_key = "split.count";
constexpr const char* split_tensors_key = "split.tensors.count";

/// A path, taken apart around the "-00001-of-00003" in its last component.
struct PartName {
  std::string before;
  std::int64_t number;
  std::int64_t count;
  std::string after;

  std::string path_of(std::int64_t part) const {
    return fmt::format("{}-{:05}-of-{:05}{}", before, part, count, after);
  }
  std::string quoted(std::int64_t part) const {
    return in_quotes(std::filesystem::path(path_of(part)).filename().string());
  }
};

std::optional<PartName> part_name_in(const std::string& path) {
  constexpr std::string_view pattern = "-#####-of-#####";
  const auto matches = [](char given, char wanted) {
    return wanted == '#' ? given >= '0' && given <= '9' : given == wanted;
  };
  const std::string_view name = std::string_view(path).substr(path.rfind('/') + 1);
  const auto found = std::ranges::find_end(name, pattern, matches);
  if (found.empty()) return std::nullopt;
  const auto start = static_cast<std::size_t>(found.data() - path.data());
  return PartName{path.substr(0, start), std::stoi(path.substr(start + 1, 5)), std::stoi(path.substr(start + 10, 5)),
                  path.substr(start + pattern.size())};
}

/// The value of a key, if it is there and is an integer.
std::optional<std::int64_t> split_number(const Metadata& metadata, const char* key) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return std::nullopt;
  const std::optional<DType> dtype = dtype_for(found->second.type());
  if (!dtype || kind_of(*dtype) != Int) return std::nullopt;
  // As a double, even the largest u64 can be read. No valid count is near the limit.
  return static_cast<std::int64_t>(std::min(found->second.as<double>(), 0x1p53));
}

class SplitModel {
 public:
  SplitModel(const Source& given, PartName name, PartOpener open_part)
      : given_(given), name_(std::move(name)), open_part_(open_part) {}

  /// `own` is the metadata of the given file.
  Contents joined(const Metadata& own) {
    check_position(own, name_.number);
    Contents model = read_gguf(source_of(1));
    check_position(model.metadata, 1);
    note_names(model, 1);
    for (std::int64_t number = 2; number <= name_.count; ++number) {
      Contents part = read_later_gguf_part(source_of(number), model.metadata);
      check_position(part.metadata, number);
      check_agrees(part.metadata, number, model.metadata);
      note_names(part, number);
      model.entries.insert(model.entries.end(), std::make_move_iterator(part.entries.begin()),
                           std::make_move_iterator(part.entries.end()));
      model.metadata.merge(part.metadata);
    }
    const std::optional<std::int64_t> expected = split_number(model.metadata, split_tensors_key);
    if (expected && *expected != std::ssize(model.entries)) {
      fail_load(given_.path(), "the parts {} to {} hold {} tensors, but their {} is {}; one is of another model",
                name_.quoted(1), name_.quoted(name_.count), model.entries.size(), split_tensors_key, *expected);
    }
    for (const char* key : {split_index_key, split_count_key, split_tensors_key}) model.metadata.erase(key);
    return model;
  }

 private:
  Source source_of(std::int64_t number) const {
    if (number == name_.number) return given_;
    const std::string path = name_.path_of(number);
    const std::optional<Source> source = open_part_(path);
    if (!source) {
      fail_load(given_.path(), "the model is split into {} parts, and {} is missing from its folder", name_.count,
                name_.quoted(number));
    }
    // A part whose download failed is often an HTML page or a pointer, which this names.
    if (recognize(*source) != Container::gguf) fail_load(path, "this part of a split model is not a GGUF file");
    return *source;
  }

  void check_position(const Metadata& metadata, std::int64_t number) const {
    const std::optional<std::int64_t> index = split_number(metadata, split_index_key);
    const std::optional<std::int64_t> count = split_number(metadata, split_count_key);
    if (!index || !count) {
      fail_load(name_.path_of(number), "it is named as a part of a split model, but lacks the integer {}",
                index ? split_count_key : split_index_key);
    }
    if (*index + 1 != number || *count != name_.count || number < 1 || number > name_.count) {
      fail_load(name_.path_of(number), "it is named as part {} of {}, but its metadata says part {} of {}{}", number,
                name_.count, *index + 1, *count, *index < 0 || *index >= *count ? ", which cannot be" : "");
    }
  }

  void check_agrees(const Metadata& metadata, std::int64_t number, const Metadata& first) const {
    for (const char* key : {split_tensors_key, "general.architecture", "general.name"}) {
      if (!metadata.contains(key) || !first.contains(key)) continue;
      const std::string own = to_string(metadata.at(key));
      if (own == to_string(first.at(key))) continue;
      fail_load(name_.path_of(number), "this part is of another model: its {} is {}, and that of {} is {}", key,
                in_quotes(own), name_.quoted(1), in_quotes(to_string(first.at(key))));
    }
  }

  void note_names(const Contents& part, std::int64_t number) {
    for (const Entry& entry : part.entries) {
      const auto [earlier, is_new] = part_of_.emplace(entry.info.name, number);
      if (is_new) continue;
      fail_load(name_.path_of(number), "tensor {} is already in {}", in_quotes(entry.info.name),
                name_.quoted(earlier->second));
    }
    if (part_of_.size() > max_tensors) {
      fail_load(given_.path(), "it has more tensors than the limit of {}", max_tensors);
    }
  }

  const Source& given_;
  PartName name_;
  PartOpener open_part_;
  /// The number of the part that holds each tensor.
  std::map<std::string, std::int64_t> part_of_;
};

}  // namespace

Contents read_gguf_model(const Source& source, PartOpener open_part) {
  std::optional<PartName> name = part_name_in(source.path());
  if (!name) return read_gguf(source);
  // The tensors of a later part cannot be found without the alignment, which only the first part states.
  const Metadata own = read_gguf_metadata(source);
  // A model that llama.cpp has merged again keeps the keys, with a count of 0.
  if (split_number(own, split_count_key).value_or(0) < 1) return read_gguf(source);
  return SplitModel(source, std::move(*name), open_part).joined(own);
}

}  // namespace kiln::detail::io
