// The JSON files that come with a model.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace models {

/// A key is a path such as "pretrained_cfg/mean". Every error is a `kiln::FileError` that names the file and the key.
class Config {
 public:
  explicit Config(const std::string& path);

  /// A positive integer.
  std::int64_t size(const std::string& key) const;
  double number(const std::string& key) const;
  std::vector<double> numbers(const std::string& key) const;
  std::string text(const std::string& key) const;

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
