// ResNet-18 (He et al., 2015): a convolutional classifier of images.
#pragma once

#include <kiln/kiln.h>

#include <optional>
#include <string>
#include <vector>

#include "models/layers.h"

namespace models {

class ResNet {
 public:
  /// Reads model.safetensors, with the names of timm and torchvision. The file decides the depths and widths.
  explicit ResNet(const std::string& folder);

  /// From normalized images, [batch, 3, height, width], to a score for each class.
  kiln::Tensor<2> operator()(const kiln::Tensor<4>& images) const;

 private:
  /// A convolution with the batch normalization after it folded in.
  struct Convolution {
    Convolution() = default;
    Convolution(const Weights& file, const std::string& name, const std::string& norm, int step);

    kiln::Tensor<4> operator()(const kiln::Tensor<4>& x) const;

    kiln::Tensor<4> weight;
    kiln::Tensor<1> bias;
    int stride = 1;
  };

  struct Block {
    Convolution first;
    Convolution second;
    std::optional<Convolution> shortcut = {};
  };

  Convolution stem_;
  std::vector<Block> blocks_;
  Linear classifier_;
};

}  // namespace models
