#include "models/layers.h"

#include <fmt/core.h>

#include <algorithm>

using namespace kiln;

namespace models {

void Cache::truncate(std::int64_t count) {
  for (KeyValueCache& layer : layers) layer.truncate(count);
}

void Cache::check_room(std::int64_t count, std::int64_t context) const {
  if (count > 0 && length() + count <= context) return;
  throw ValueError(
      fmt::format("cannot add {} tokens to {}, where the model sees at most {}", count, length(), context));
}

Weights::Weights(const std::string& path, const std::string& prefix) : path_(path), file_(load(path)) {
  const auto has_prefix = [&](const std::string& name) { return name.starts_with(prefix); };
  if (std::ranges::any_of(file_.names(), has_prefix)) prefix_ = prefix;
}

Tensor<dynamic> Weights::get(const std::string& name, const Shape& expected) const {
  if (shape(name) != expected) {
    throw FileError(fmt::format("{}: \"{}\" has the shape {}, where the model needs {}", path_, prefix_ + name,
                                to_string(shape(name)), to_string(expected)));
  }
  return file_.get<dynamic>(prefix_ + name).to(default_device());
}

Tensor<1> Weights::vector(const std::string& name, std::int64_t size) const {
  return get(name, {size}).as<1>().to(DType::f32).eval();
}

Linear Weights::linear(const std::string& name, std::int64_t inputs, std::int64_t outputs) const {
  return {get(name + ".weight", {outputs, inputs}).as<2>(), vector(name + ".bias", outputs)};
}

LayerNorm Weights::layer_norm(const std::string& name, std::int64_t size, double epsilon) const {
  return {vector(name + ".weight", size), vector(name + ".bias", size), epsilon};
}

}  // namespace models
