#include "models/resnet.h"

#include <fmt/core.h>

using namespace kiln;

namespace models {

ResNet::Block::Block(std::int64_t inputs, std::int64_t outputs, int stride)
    : conv1(inputs, outputs, 3, {.stride = stride, .padding = 1, .bias = false}),
      conv2(outputs, outputs, 3, {.padding = 1, .bias = false}),
      bn1(outputs),
      bn2(outputs) {
  if (stride == 1) return;
  downsample =
      nn::Sequential(nn::Conv2d(inputs, outputs, 1, {.stride = stride, .bias = false}), nn::BatchNorm2d(outputs));
}

// Each batch norm, sum and ReLU runs inside the kernel of the convolution before it.
Tensor<4> ResNet::Block::operator()(const Tensor<4>& x) const {
  return relu(bn2(conv2(relu(bn1(conv1(x))))) + downsample(x).as<4>());
}

ResNet::ResNet(const TensorFile& file)
    : conv1_(3, file.info("conv1.weight").shape[0], 7, {.stride = 2, .padding = 3, .bias = false}),
      bn1_(conv1_.weight.dim(0)),
      fc_(file.info("fc.weight").shape[1], file.info("fc.weight").shape[0]) {
  if (file.contains("layer1.0.conv3.weight")) throw FileError("this ResNet has bottleneck blocks, unlike ResNet-18");
  std::int64_t width = conv1_.weight.dim(0);
  for (int stage = 1; std::vector<Block> * blocks : {&layer1_, &layer2_, &layer3_, &layer4_}) {
    const auto next = [&] { return fmt::format("layer{}.{}.conv1.weight", stage, blocks->size()); };
    while (blocks->empty() || file.contains(next())) {
      const std::int64_t inputs = std::exchange(width, file.info(next()).shape[0]);
      blocks->emplace_back(inputs, width, stage > 1 && blocks->empty() ? 2 : 1);
    }
    ++stage;
  }
  nn::load_state_dict(*this, file);
  nn::set_training(*this, false);
  nn::set_trainable(*this, false);
}

Tensor<2> ResNet::operator()(const Tensor<4>& images) const {
  const auto [batch] = unpack<"batch", "batch 3 height width">(images);
  Tensor<4> x = max_pool2d(relu(bn1_(conv1_(images))), 3, {.stride = 2, .padding = 1});
  for (const std::vector<Block>* blocks : {&layer1_, &layer2_, &layer3_, &layer4_}) {
    for (const Block& block : *blocks) x = block(x);
  }
  Tensor<2> logits = fc_(mean(x, {2, 3}));
  assert_tensor(logits).has_dims({batch, fc_.bias.size()});
  return logits;
}

}  // namespace models
