#include "models/config.h"

#include <fmt/core.h>
#include <kiln/error.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <utility>

using kiln::FileError;

namespace models {
namespace {

nlohmann::json json_of(const kiln::MetadataValue& value) {
  using enum kiln::MetadataType;
  if (value.type() == string) return value.as<std::string>();
  if (value.type() == boolean) return value.as<bool>();
  if (value.type() == f32 || value.type() == f64) return value.as<double>();
  if (value.type() == u64) return value.as<std::uint64_t>();
  if (value.type() != array) return value.as<std::int64_t>();
  nlohmann::json items = nlohmann::json::array();
  for (std::size_t i = 0; i < value.size(); ++i) items.push_back(json_of(value.at(i)));
  return items;
}

}  // namespace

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

Config::Config(std::string path, const kiln::Metadata& metadata) : path_(std::move(path)) {
  const auto entries = std::make_shared<nlohmann::json>();
  for (const auto& [key, value] : metadata) (*entries)[key] = json_of(value);
  json_ = entries;
}

template <class T>
T Config::get(const std::string& key, const char* type) const {
  try {
    return json_->at(nlohmann::json::json_pointer("/" + key)).get<T>();
  } catch (const nlohmann::json::exception&) {
    throw FileError(fmt::format("{} must give \"{}\" as {}", path_, key, type));
  }
}

bool Config::contains(const std::string& key) const {
  const nlohmann::json::json_pointer pointer("/" + key);
  return json_->contains(pointer) && !json_->at(pointer).is_null();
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

std::vector<std::int64_t> Config::integers(const std::string& key) const {
  if (contains(key + "/0")) return get<std::vector<std::int64_t>>(key, "a list of integers");
  return {get<std::int64_t>(key, "an integer")};
}

std::string Config::text(const std::string& key) const { return get<std::string>(key, "a string"); }

std::vector<std::string> Config::texts(const std::string& key) const {
  return get<std::vector<std::string>>(key, "a list of strings");
}

std::vector<std::pair<std::string, std::string>> Config::pairs(const std::string& key) const {
  if (contains(key + "/0/0")) return get<std::vector<std::pair<std::string, std::string>>>(key, "a list of pairs");
  const auto joined = get<std::vector<std::string>>(key, "a list of pairs");
  std::vector<std::pair<std::string, std::string>> result(joined.size());
  std::ranges::transform(joined, result.begin(), [](const std::string& pair) {
    return std::pair(pair.substr(0, pair.find(' ')), pair.substr(pair.find(' ') + 1));
  });
  return result;
}

std::unordered_map<std::string, std::int64_t> Config::ids(const std::string& key) const {
  return get<std::unordered_map<std::string, std::int64_t>>(key, "an object of integers");
}

std::int64_t Config::size(const std::string& key, std::int64_t otherwise) const {
  return contains(key) ? size(key) : otherwise;
}

double Config::number(const std::string& key, double otherwise) const {
  return contains(key) ? number(key) : otherwise;
}

std::string Config::text(const std::string& key, const std::string& otherwise) const {
  return contains(key) ? text(key) : otherwise;
}

bool Config::flag(const std::string& key, bool otherwise) const {
  return contains(key) ? get<bool>(key, "true or false") : otherwise;
}

void Config::require(const std::string& key, const std::string& expected) const {
  if (!contains(key)) return;
  const std::string value =
      get<nlohmann::json>(key, "a value").dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  if (value != expected) {
    throw FileError(fmt::format("{} gives \"{}\" as {}, but this example needs {}", path_, key, value, expected));
  }
}

}  // namespace models
