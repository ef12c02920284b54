#include "models/resnet.h"

#include <fmt/core.h>

using namespace kiln;

namespace models {

ResNet::Convolution::Convolution(const Weights& file, const std::string& name, const std::string& norm, int step)
    : stride(step) {
  const Tensor<4> kernel = file.get(name + ".weight", file.shape(name + ".weight")).as<4>();
  const auto [outputs] = unpack<"outputs", "outputs inputs size size">(kernel);
  const auto of_norm = [&, size = outputs](const char* part) { return file.vector(norm + part, size); };
  const Tensor<1> scale = of_norm(".weight") / sqrt(of_norm(".running_var") + 1e-5);
  weight = (kernel * scale.reshape({outputs, 1, 1, 1})).eval();
  bias = (of_norm(".bias") - of_norm(".running_mean") * scale).eval();
}

Tensor<4> ResNet::Convolution::operator()(const Tensor<4>& x) const {
  return conv2d(x, weight, bias, {.stride = stride, .padding = weight.dim(-1) / 2});
}

ResNet::ResNet(const std::string& folder) {
  const Weights file(folder + "/model.safetensors");
  if (file.contains("layer1.0.conv3.weight")) {
    throw FileError(fmt::format("{} holds a ResNet of bottleneck blocks, not one like ResNet-18", folder));
  }
  stem_ = Convolution(file, "conv1", "bn1", 2);
  for (int stage = 1; stage <= 4; ++stage) {
    for (int index = 0; index == 0 || file.contains(fmt::format("layer{}.{}.conv1.weight", stage, index)); ++index) {
      const std::string name = fmt::format("layer{}.{}.", stage, index);
      const int stride = stage > 1 && index == 0 ? 2 : 1;
      Block block = {Convolution(file, name + "conv1", name + "bn1", stride),
                     Convolution(file, name + "conv2", name + "bn2", 1)};
      if (stride > 1) block.shortcut = Convolution(file, name + "downsample.0", name + "downsample.1", stride);
      blocks_.push_back(block);
    }
  }
  const std::int64_t classes = ShapePattern::parse("classes").match(file.shape("fc.bias"))["classes"];
  classifier_ = file.linear("fc", blocks_.back().second.weight.dim(0), classes);
}

Tensor<2> ResNet::operator()(const Tensor<4>& images) const {
  const auto [batch] = unpack<"batch", "batch 3 height width">(images);
  Tensor<4> x = max_pool2d(relu(stem_(images)), 3, {.stride = 2, .padding = 1});
  for (const Block& block : blocks_) {
    const Tensor<4> shortcut = block.shortcut ? (*block.shortcut)(x) : x;
    x = relu(block.second(relu(block.first(x))) + shortcut);
  }
  Tensor<2> logits = classifier_(mean(x, {2, 3}));
  assert_tensor(logits).has_dims({batch, classifier_.bias.size()});
  return logits;
}

}  // namespace models
