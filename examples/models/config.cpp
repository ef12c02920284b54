#include "models/config.h"

#include <fmt/core.h>
#include <kiln/error.h>

#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

using kiln::FileError;

namespace models {

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes;
  char piece[1 << 16];
  while (file.read(piece, sizeof piece).gcount() > 0) bytes.append(piece, static_cast<std::size_t>(file.gcount()));
  if (!file.eof()) throw FileError(fmt::format("cannot read {}: {}", path, std::strerror(errno)));
  return bytes;
}

Config::Config(const std::string& path) : path_(path) {
  try {
    json_ = std::make_shared<nlohmann::json>(nlohmann::json::parse(read_file(path)));
  } catch (const nlohmann::json::exception& error) {
    throw FileError(fmt::format("{} is not valid JSON: {}", path, error.what()));
  }
}

template <class T>
T Config::get(const std::string& key, const char* type) const {
  try {
    return json_->at(nlohmann::json::json_pointer("/" + key)).get<T>();
  } catch (const nlohmann::json::exception&) {
    throw FileError(fmt::format("{} must give \"{}\" as {}", path_, key, type));
  }
}

std::int64_t Config::size(const std::string& key) const {
  const double value = number(key);
  if (value < 1 || value > 1e9 || value != std::floor(value)) {
    throw FileError(fmt::format("{} gives \"{}\" as {}, which is not a size", path_, key, value));
  }
  return static_cast<std::int64_t>(value);
}

double Config::number(const std::string& key) const { return get<double>(key, "a number"); }

std::vector<double> Config::numbers(const std::string& key) const {
  return get<std::vector<double>>(key, "a list of numbers");
}

std::string Config::text(const std::string& key) const { return get<std::string>(key, "a string"); }

void Config::require(const std::string& key, const std::string& expected) const {
  const nlohmann::json::json_pointer pointer("/" + key);
  if (!json_->contains(pointer) || json_->at(pointer) == nlohmann::json::parse(expected)) return;
  throw FileError(
      fmt::format("{} gives \"{}\" as {}, but this example needs {}", path_, key, json_->at(pointer).dump(), expected));
}

}  // namespace models
