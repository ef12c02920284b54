// The settings that come with a model: its JSON files, or the metadata of its GGUF file.
#pragma once

#include <kiln/metadata.h>

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace models {

/// A key is a path such as "pretrained_cfg/mean". Every error is a `kiln::FileError` that names the file and the key.
class Config {
 public:
  explicit Config(const std::string& path);
  /// The metadata of the file at `path`.
  Config(std::string path, const kiln::Metadata& metadata);

  const std::string& path() const { return path_; }
  /// A key whose value is null counts as absent.
  bool contains(const std::string& key) const;

  /// A positive integer.
  std::int64_t size(const std::string& key) const;
  double number(const std::string& key) const;
  std::vector<double> numbers(const std::string& key) const;
  /// A list of integers, or a single one.
  std::vector<std::int64_t> integers(const std::string& key) const;
  std::string text(const std::string& key) const;
  std::vector<std::string> texts(const std::string& key) const;
  /// A list of pairs of strings, each written as ["a", "b"] or as "a b".
  std::vector<std::pair<std::string, std::string>> pairs(const std::string& key) const;
  /// An object whose values are integers.
  std::unordered_map<std::string, std::int64_t> ids(const std::string& key) const;

  // These give `otherwise` if the key is absent.
  std::int64_t size(const std::string& key, std::int64_t otherwise) const;
  double number(const std::string& key, double otherwise) const;
  std::string text(const std::string& key, const std::string& otherwise) const;
  bool flag(const std::string& key, bool otherwise) const;

  /// Refuses a file that gives `key` another value than `expected`, which is JSON. The key may be absent.
  void require(const std::string& key, const std::string& expected) const;

 private:
  template <class T>
  T get(const std::string& key, const char* type) const;

  std::string path_;
  std::shared_ptr<const nlohmann::json> json_;
};

/// All of a file, which may be a pipe. Throws `kiln::FileError`.
std::string read_file(const std::string& path);

}  // namespace models
