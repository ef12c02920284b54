// Models in ONNX Runtime, with all its graph optimizations.
#include <onnxruntime_cxx_api.h>

#include <algorithm>

#include "workers/library.h"
#include "workers/values.h"

namespace bench {
namespace {

const Ort::Env& environment() {
  static const Ort::Env shared = [] {
    Ort::Env made(ORT_LOGGING_LEVEL_ERROR);
    made.DisableTelemetryEvents();
    return made;
  }();
  return shared;
}

class OnnxModel {
 public:
  OnnxModel(const std::string& path, int threads) {
    Ort::SessionOptions options;
    options.SetGraphOptimizationLevel(ORT_ENABLE_ALL).SetIntraOpNumThreads(threads);
    session_ = Ort::Session(environment(), path.c_str(), options);
    binding_ = Ort::IoBinding(session_);
    binding_.BindOutput(session_.GetOutputNames().at(0).c_str(),
                        Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault));
  }

  /// Returns the elements of the new input, for the caller to fill.
  template <class T>
  std::span<T> add_input(const char* name, const Sizes& shape) {
    inputs_.push_back(Ort::Value::CreateTensor<T>(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size()));
    binding_.BindInput(name, inputs_.back());
    return std::span(inputs_.back().GetTensorMutableData<T>(), size_of(shape));
  }

  /// Gives the operands to the inputs, in order.
  void add_inputs(const Job& job, const std::vector<Floats>& values) {
    const std::vector<std::string> names = session_.GetInputNames();
    for (std::size_t i = 0; i < values.size(); ++i) {
      const Sizes& shape = job.operands[i].shape;
      const std::span given(values[i].get(), size_of(shape));
      if (job.operands[i].type == Type::f32) {
        std::ranges::copy(given, add_input<float>(names.at(i).c_str(), shape).begin());
      } else {
        std::ranges::transform(given, add_input<std::int64_t>(names.at(i).c_str(), shape).begin(),
                               [](float value) { return static_cast<std::int64_t>(value); });
      }
    }
  }

  void run() { session_.Run(Ort::RunOptions(), binding_); }

  std::vector<float> result() {
    run();
    const std::vector<Ort::Value> outputs = binding_.GetOutputValues();
    const auto* values = outputs[0].GetTensorData<float>();
    return {values, values + outputs[0].GetTensorTypeAndShapeInfo().GetElementCount()};
  }

 private:
  Ort::Session session_{nullptr};
  std::vector<Ort::Value> inputs_;
  Ort::IoBinding binding_{nullptr};
};

Task onnx_task(const std::shared_ptr<OnnxModel>& model) {
  return {.run = [model] { model->run(); }, .result = [model] { return model->result(); }};
}

std::vector<Floats> operands_of(const Job& job) {
  std::vector<Floats> values;
  values.reserve(job.operands.size());
  for (std::size_t i = 0; i < job.operands.size(); ++i) values.push_back(values_of(job, i));
  return values;
}

std::shared_ptr<OnnxModel> load(const std::string& path, const Job& job, const std::vector<Floats>& values) {
  auto model = std::make_shared<OnnxModel>(path, job.threads);
  model->add_inputs(job, values);
  return model;
}

Task onnx_minilm(const Job& job) {
  const auto model = load(job.path + "/" + job.variant + ".onnx", job, operands_of(job));
  const Sizes& shape = job.operands[0].shape;
  std::ranges::fill(model->add_input<std::int64_t>("attention_mask", shape), 1);
  std::ranges::fill(model->add_input<std::int64_t>("token_type_ids", shape), 0);
  return onnx_task(model);
}

Task onnx_resnet(const Job& job) { return onnx_task(load(job.path + "/model.onnx", job, operands_of(job))); }

Task onnx_file(const Job& job) { return onnx_task(load(job.path, job, operands_of(job))); }

Task onnx_from_loading(const Job& job) {
  const auto loaded = [job, values = operands_of(job)] { return load(job.path, job, values); };
  return {.run = [loaded] { loaded()->run(); }, .result = [loaded] { return loaded()->result(); }};
}

}  // namespace

Library make_library() {
  return {.version = Ort::GetVersionString(),
          .set_thread_count = {},
          .operations = {{"minilm", onnx_minilm},
                         {"resnet", onnx_resnet},
                         {"onnx", onnx_file},
                         {"onnx from loading", onnx_from_loading}}};
}

}  // namespace bench
