#include "model_values.h"

#include <fmt/format.h>

#include <filesystem>
#include <optional>

#include "kiln/error.h"
#include "text.h"

namespace kiln::command {
namespace {

/// A tensor that has not been read yet.
struct OfferedTensor {
  TensorFile file;
  std::string name_in_file;
};

/// NumPy calls the arrays that it is given no names for "arr_0", "arr_1" and so on. They stand for the required inputs.
std::map<std::string, std::string> names_by_position(const OnnxModel& model) {
  std::map<std::string, std::string> names;
  for (const OnnxValueInfo& input : model.inputs()) {
    if (!input.is_optional) names.emplace(fmt::format("arr_{}", names.size()), input.name);
  }
  for (const OnnxValueInfo& input : model.inputs()) names.erase(input.name);
  return names;
}

std::map<std::string, OfferedTensor> offered_tensors(const std::vector<InputSource>& sources, const OnnxModel& model) {
  const std::map<std::string, std::string> positional = names_by_position(model);
  std::map<std::string, OfferedTensor> offered;
  for (const InputSource& source : sources) {
    const TensorFile file = load(source.path);
    if (!source.name.empty() && file.names().size() != 1) {
      throw FileError(fmt::format("{} holds {}, and NAME=FILE takes a file of one", source.path,
                                  counted(file.names().size(), "tensor")));
    }
    for (const std::string& stored : file.names()) {
      const auto renamed = positional.find(stored);
      const std::string& name = !source.name.empty()          ? source.name
                                : renamed != positional.end() ? renamed->second
                                                              : stored;
      if (!offered.emplace(name, OfferedTensor{file, stored}).second) {
        throw ValueError(
            fmt::format("\"{}\" is given twice; --input NAME=FILE says which input a file is for", escaped(name)));
      }
    }
  }
  return offered;
}

}  // namespace

InputSource input_source(const std::string& argument, const OnnxModel& model) {
  std::error_code error;
  const std::size_t sign = argument.find('=');
  if (sign == std::string::npos || std::filesystem::exists(argument, error)) return {argument};
  for (const OnnxValueInfo& input : model.inputs()) {
    if (argument.starts_with(input.name + '=')) return {argument.substr(input.name.size() + 1), input.name};
  }
  return {argument.substr(sign + 1), argument.substr(0, sign)};
}

ModelValues read_inputs(const std::vector<InputSource>& sources, const OnnxModel& model, Device device,
                        const Console& console) {
  std::map<std::string, OfferedTensor> offered = offered_tensors(sources, model);
  const auto take = [&](const std::string& name) -> std::optional<AnyTensor> {
    const auto entry = offered.extract(name);
    if (entry.empty()) return {};
    return entry.mapped().file.at(entry.mapped().name_in_file).to(device).eval();
  };

  ModelValues inputs;
  for (const OnnxValueInfo& input : model.inputs()) {
    if (std::optional<AnyTensor> x = take(input.name)) inputs[input.name] = *x;
  }
  for (const OnnxValueInfo& input : model.inputs()) {
    if (!input.is_sequence || inputs.contains(input.name)) continue;
    std::vector<AnyTensor> sequence;
    while (std::optional<AnyTensor> x = take(fmt::format("{}.{}", input.name, sequence.size()))) sequence.push_back(*x);
    if (sequence.empty() && input.is_optional) continue;
    if (sequence.empty())
      console.report(fmt::format("{0} is an empty sequence, since no tensor is named {0}.0", escaped(input.name)));
    inputs[input.name] = std::move(sequence);
  }

  std::vector<std::string> unused;
  unused.reserve(offered.size());
  for (const auto& entry : offered) unused.push_back(entry.first);
  if (!unused.empty()) console.report("left out, which the model does not take: " + brief_list(unused));
  return inputs;
}

NamedTensors tensors_of_outputs(const ModelValues& outputs, const OnnxModel& model, const Console& console) {
  ModelValues remaining = outputs;  // A model may list one output twice.
  NamedTensors tensors;
  for (const OnnxValueInfo& output : model.outputs()) {
    const auto entry = remaining.extract(output.name);
    if (entry.empty()) continue;
    const std::size_t before = tensors.size();
    if (const auto* x = std::get_if<AnyTensor>(&entry.mapped())) tensors.emplace_back(output.name, *x);
    if (const auto* sequence = std::get_if<std::vector<AnyTensor>>(&entry.mapped())) {
      for (const AnyTensor& x : *sequence)
        tensors.emplace_back(fmt::format("{}.{}", output.name, tensors.size() - before), x);
    }
    if (tensors.size() == before) console.report(fmt::format("the output {} holds no tensor", escaped(output.name)));
  }
  return tensors;
}

void evaluate(const OnnxValue& value) {
  if (const auto* x = std::get_if<AnyTensor>(&value)) x->eval();
  if (const auto* sequence = std::get_if<std::vector<AnyTensor>>(&value)) {
    for (const AnyTensor& x : *sequence) x.eval();
  }
}

}  // namespace kiln::command
