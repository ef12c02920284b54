// The layers that the networks share, and the file that they are read from.
#pragma once

#include <kiln/kiln.h>

#include <cstdint>
#include <string>
#include <vector>

namespace models {

struct Linear {
  kiln::Tensor<2> weight;  // [outputs, inputs], of any float dtype or quantized
  kiln::Tensor<1> bias;    // [outputs]

  template <int Rank>
  kiln::Tensor<Rank> operator()(const kiln::Tensor<Rank>& x) const {
    return linear(x, weight, bias);
  }
};

struct LayerNorm {
  kiln::Tensor<1> weight;
  kiln::Tensor<1> bias;
  double epsilon = 0;

  template <int Rank>
  kiln::Tensor<Rank> operator()(const kiln::Tensor<Rank>& x) const {
    return layer_norm(x, weight, bias, {.epsilon = epsilon});
  }
};

/// A language model's keys and values of the tokens so far.
struct Cache {
  std::vector<kiln::KeyValueCache> layers;

  std::int64_t length() const { return layers.at(0).length(); }
  /// Forgets all but the first `count` tokens.
  void truncate(std::int64_t count);
  /// Throws `kiln::ValueError` unless `count` tokens, and at least one, can follow within the model's `context`.
  void check_room(std::int64_t count, std::int64_t context) const;
};

/// A file or folder of weights. A tensor that is missing or of another shape is a `kiln::FileError`.
class Weights {
 public:
  /// The names in the file may all begin with `prefix`, as they do where a network was saved along with its head.
  explicit Weights(const std::string& path, const std::string& prefix = "");

  const kiln::TensorFile& file() const { return file_; }
  bool contains(const std::string& name) const { return file_.contains(prefix_ + name); }
  kiln::Shape shape(const std::string& name) const { return file_.info(prefix_ + name).shape; }

  /// As it is stored, on the default device.
  kiln::Tensor<kiln::dynamic> get(const std::string& name, const kiln::Shape& expected) const;
  /// As f32.
  kiln::Tensor<1> vector(const std::string& name, std::int64_t size) const;

  Linear linear(const std::string& name, std::int64_t inputs, std::int64_t outputs) const;
  LayerNorm layer_norm(const std::string& name, std::int64_t size, double epsilon) const;

 private:
  std::string path_;
  kiln::TensorFile file_;
  std::string prefix_;
};

}  // namespace models
