// For scripts/check-models. Usage: onnx_gradients MODEL INPUTS OUTPUT
//
// Saves each weight of an ONNX model as "weight:NAME", and as "gradient:NAME" the gradient of the mean square of the
// model's first output.
#include <kiln/kiln.h>
#include <kiln/nn.h>
#include <kiln/onnx.h>

#include <iostream>
#include <map>
#include <stdexcept>
#include <string>

int main(int argc, char** argv) try {
  using namespace kiln;
  if (argc != 4) throw std::invalid_argument("usage: onnx_gradients MODEL INPUTS OUTPUT");
  OnnxModel model(argv[1]);
  nn::set_trainable(model, true);
  const TensorFile file = load(argv[2]);
  std::map<std::string, AnyTensor> inputs;
  for (const OnnxValueInfo& input : model.inputs()) inputs[input.name] = file.at(input.name);

  const Gradients gradients = backward(mean(square(model(inputs).at(model.outputs().at(0).name))));
  NamedTensors saved;
  for (const auto& [name, weight] : nn::parameters(model)) {
    if (!gradients.contains(weight)) continue;
    saved.emplace_back("weight:" + name, weight);
    saved.emplace_back("gradient:" + name, gradients[weight]);
  }
  save(argv[3], saved);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
