// Runs ONNX models for the Python tests, which compare the results with a reference. It reads one request from each
// line of its input, and answers with one line: "ok", "refused: CAUSE" if the model does not load, or "failed: CAUSE".
//
// A request is a JSON object. Its "model" is run on the arrays of the .npz "inputs", and the results go to the .npz
// "outputs". There the tensor of input or output 2 is named "2". A sequence has "2.length", and then "2.0", "2.1" and
// so on. A bf16 result is written as f32, with a scalar "2.bf16" beside it. These keys are optional:
//   "optimize": false    loads the model as it is written
//   "device": "opencl"   moves it there
//   "gradients": true    also checks the gradients of the f64 inputs against finite differences
//   "steps": "FILE"      writes the type of each node that runs to a line of that file
#include <kiln/kiln.h>
#include <kiln/nn.h>
#include <kiln/onnx.h>

#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

namespace {

using namespace kiln;
using Values = std::map<std::string, OnnxValue>;

Values read_inputs(const OnnxModel& model, const TensorFile& file) {
  Values inputs;
  for (std::size_t i = 0; i < model.inputs().size(); ++i) {
    const std::string key = std::to_string(i);
    const std::string& name = model.inputs()[i].name;
    if (file.contains(key)) inputs[name] = file.at(key);
    if (!file.contains(key + ".length")) continue;
    auto& sequence = inputs[name].emplace<std::vector<AnyTensor>>();
    for (std::int64_t k = 0; k < file.at(key + ".length").item<std::int64_t>(); ++k)
      sequence.push_back(file.at(key + "." + std::to_string(k)));
  }
  return inputs;
}

void write_outputs(const OnnxModel& model, const Values& outputs, const std::string& path) {
  NamedTensors arrays;
  const auto add = [&](const std::string& key, const AnyTensor& x) {
    if (x.dtype() == DType::bf16) arrays.emplace_back(key + ".bf16", scalar(true));
    arrays.emplace_back(key, x.dtype() == DType::bf16 ? x.to(DType::f32) : x);
  };
  for (std::size_t i = 0; i < model.outputs().size(); ++i) {
    const std::string key = std::to_string(i);
    const OnnxValue& value = outputs.at(model.outputs()[i].name);
    if (const auto* x = std::get_if<AnyTensor>(&value)) add(key, *x);
    if (const auto* sequence = std::get_if<std::vector<AnyTensor>>(&value)) {
      add(key + ".length", scalar(std::ssize(*sequence)));
      for (std::size_t k = 0; k < sequence->size(); ++k) add(key + "." + std::to_string(k), (*sequence)[k]);
    }
  }
  save(path, arrays);
}

void check_each_gradient(const OnnxModel& model, const Values& inputs) {
  for (const auto& input : inputs) {
    const auto* x = std::get_if<AnyTensor>(&input.second);
    if (x == nullptr || x->dtype() != DType::f64) continue;
    const auto all_outputs = [&](const AnyTensor& changed) {
      Values arguments = inputs;
      arguments[input.first] = changed;
      std::vector<AnyTensor> parts;
      for (const auto& [name, value] : model.run(arguments)) {
        const auto* y = std::get_if<AnyTensor>(&value);
        if (y != nullptr && y->kind() == Float) parts.push_back(y->flatten());
      }
      return cat(parts);
    };
    check_gradients(all_outputs, *x);
  }
}

std::string answer(const nlohmann::json& request) {
  const char* outcome = "refused: ";
  try {
    OnnxModel model(request.at("model"), {.optimize = request.value("optimize", true)});
    outcome = "failed: ";
    const Device device = Device::parse(request.value("device", "cpu"));
    nn::to(model, device);
    Values inputs = read_inputs(model, load(request.at("inputs")));
    for (auto& [name, value] : inputs) {
      if (auto* x = std::get_if<AnyTensor>(&value)) *x = x->to(device);
    }
    std::ofstream steps;
    OnnxRunOptions options;
    if (request.contains("steps")) {
      steps.open(request.at("steps").get<std::string>());
      options.observer = [&](const OnnxStep& step) { steps << step.type << '\n'; };
    }
    write_outputs(model, model.run(inputs, options), request.at("outputs"));
    if (request.value("gradients", false)) check_each_gradient(model, inputs);
    return "ok";
  } catch (const Error& error) {
    std::string cause = error.what();
    std::ranges::replace(cause, '\n', ' ');
    return outcome + cause;
  }
}

}  // namespace

int main() {
  for (std::string line; std::getline(std::cin, line);)
    std::cout << answer(nlohmann::json::parse(line)) << '\n' << std::flush;
}
