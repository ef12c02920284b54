// The JSON files that come with a model.
#pragma once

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

  const std::string& path() const { return path_; }
  bool contains(const std::string& key) const;

  /// A positive integer.
  std::int64_t size(const std::string& key) const;
  double number(const std::string& key) const;
  std::vector<double> numbers(const std::string& key) const;
  std::string text(const std::string& key) const;
  /// A list of pairs of strings, each written as ["a", "b"] or as "a b".
  std::vector<std::pair<std::string, std::string>> pairs(const std::string& key) const;
  /// An object whose values are integers.
  std::unordered_map<std::string, std::int64_t> ids(const std::string& key) const;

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
