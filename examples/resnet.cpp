// Says what a photograph shows, with ResNet-18. The network is in models/resnet.cpp.
#include "models/resnet.h"

#include <fmt/core.h>
#include <kiln/kiln.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <string>

#include "device_option.h"
#include "images/image.h"
#include "models/config.h"

using namespace kiln;
using models::Config;

namespace {

// What timm does to an image for this model: from bytes, [3, height, width], to a batch of one.
Tensor<4> prepare(const Tensor<3, Int>& image, const Config& config) {
  config.require("pretrained_cfg/interpolation", R"("bicubic")");
  const std::int64_t side = config.size("pretrained_cfg/input_size/1");
  const double share = std::clamp(config.number("pretrained_cfg/crop_pct"), 0.1, 1.0);
  const auto scaled = static_cast<std::int64_t>(static_cast<double>(side) / share);
  const auto per_channel = [&](const std::string& key) {
    return from_span(config.numbers("pretrained_cfg/" + key), {3, 1, 1}).to(DType::f32);
  };
  const Tensor<3> square = images::middle_square(image, scaled, side).to(default_device()).to<Float>() / 255;
  assert_tensor(square).has_dims({3, side, side});
  return ((square - per_channel("mean")) / per_channel("std")).unsqueeze(0);
}

}  // namespace

int main(int argc, char** argv) try {
  std::string path;
  std::string folder;
  std::string destination;
  int top = 5;

  CLI::App app("Prints the likeliest of ImageNet's 1000 classes for an image, each after its probability and number.");
  app.add_option("image", path, "A JPEG or PNG")->required();
  app.add_option("--model", folder, "The folder with config.json, model.safetensors and, for names, labels.json")
      ->type_name("DIR")
      ->required();
  app.add_option("--top", top, "How many classes to print")->check(CLI::Range(1, 1 << 30))->capture_default_str();
  app.add_option("--save", destination, "Write the network's \"input\" and \"logits\" to a .safetensors or .npz")
      ->type_name("FILE");
  add_device_option(app);
  CLI11_PARSE(app, argc, argv);

  const Config config(folder + "/config.json");
  config.require("architecture", R"("resnet18")");
  const Tensor<4> input = prepare(images::read_image(path), config);
  const Tensor<2> logits = models::ResNet(folder)(input);
  assert_tensor(logits).has_pattern("1 classes").is_finite();
  if (!destination.empty()) save(destination, {{"input", input}, {"logits", logits}});

  std::optional<Config> labels;
  if (std::filesystem::exists(folder + "/labels.json")) {
    labels.emplace(folder + "/labels.json");
  } else {
    fmt::print(stderr, "note: {} has no labels.json, so the classes have no names; see docs/examples.md\n", folder);
  }
  const auto [shares, classes] = topk(softmax(logits.squeeze(0), 0), std::min<std::int64_t>(top, logits.size()));
  for (std::int64_t i = 0; i < classes.size(); ++i) {
    const std::int64_t number = classes(i);
    fmt::print("{:6.2f}%\t{}\t{}\n", 100 * static_cast<double>(shares(i)), number,
               labels ? labels->text(fmt::format("id2label/{}", number)) : "");
  }
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
