// ResNet-18 (He et al., 2015): a convolutional classifier of images.
#pragma once

#include <kiln/kiln.h>
#include <kiln/nn.h>

#include <cstdint>
#include <string>
#include <vector>

namespace models {

class ResNet {
 public:
  /// Reads model.safetensors, with the names of timm and torchvision. The file decides the depths and widths.
  explicit ResNet(const std::string& folder) : ResNet(kiln::load(folder + "/model.safetensors")) {}

  /// From normalized images, [batch, 3, height, width], to a score for each class.
  kiln::Tensor<2> operator()(const kiln::Tensor<4>& images) const;

 private:
  struct Block {
    Block(std::int64_t inputs, std::int64_t outputs, int stride);

    kiln::Tensor<4> operator()(const kiln::Tensor<4>& x) const;

    kiln::nn::Conv2d conv1, conv2;
    kiln::nn::BatchNorm2d bn1, bn2;
    kiln::nn::Sequential downsample;
    KILN_MODULE(conv1, bn1, conv2, bn2, downsample)
  };

  explicit ResNet(const kiln::TensorFile& file);

  kiln::nn::Conv2d conv1_;
  kiln::nn::BatchNorm2d bn1_;
  std::vector<Block> layer1_, layer2_, layer3_, layer4_;
  kiln::nn::Linear fc_;
  KILN_MODULE(conv1_, bn1_, layer1_, layer2_, layer3_, layer4_, fc_)
};

}  // namespace models
