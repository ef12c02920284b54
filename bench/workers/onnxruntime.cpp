// MiniLM and ResNet-18 in ONNX Runtime, with all its graph optimizations.
#include <onnxruntime_cxx_api.h>

#include <algorithm>

#include "workers/library.h"
#include "workers/values.h"

namespace bench {
namespace {

class OnnxModel {
 public:
  OnnxModel(const std::string& path, int threads) {
    environment_.DisableTelemetryEvents();
    Ort::SessionOptions options;
    options.SetGraphOptimizationLevel(ORT_ENABLE_ALL).SetIntraOpNumThreads(threads);
    session_ = Ort::Session(environment_, path.c_str(), options);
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

  void run() { session_.Run(Ort::RunOptions(), binding_); }

  std::vector<float> result() {
    run();
    const std::vector<Ort::Value> outputs = binding_.GetOutputValues();
    const auto* values = outputs[0].GetTensorData<float>();
    return {values, values + outputs[0].GetTensorTypeAndShapeInfo().GetElementCount()};
  }

 private:
  Ort::Env environment_{ORT_LOGGING_LEVEL_ERROR};
  Ort::Session session_{nullptr};
  std::vector<Ort::Value> inputs_;
  Ort::IoBinding binding_{nullptr};
};

Task onnx_task(const std::shared_ptr<OnnxModel>& model) {
  return {.run = [model] { model->run(); }, .result = [model] { return model->result(); }};
}

Task onnx_minilm(const Job& job) {
  const auto model = std::make_shared<OnnxModel>(job.path + "/" + job.variant + ".onnx", job.threads);
  const Sizes& shape = job.operands[0].shape;
  const Floats tokens = values_of(job, 0);
  std::ranges::transform(std::span(tokens.get(), size_of(shape)),
                         model->add_input<std::int64_t>("input_ids", shape).begin(),
                         [](float token) { return static_cast<std::int64_t>(token); });
  std::ranges::fill(model->add_input<std::int64_t>("attention_mask", shape), 1);
  std::ranges::fill(model->add_input<std::int64_t>("token_type_ids", shape), 0);
  return onnx_task(model);
}

Task onnx_resnet(const Job& job) {
  const auto model = std::make_shared<OnnxModel>(job.path + "/model.onnx", job.threads);
  const std::span image = model->add_input<float>("image", job.operands[0].shape);
  std::copy_n(values_of(job, 0).get(), image.size(), image.begin());
  return onnx_task(model);
}

}  // namespace

Library make_library() {
  return {.version = Ort::GetVersionString(),
          .set_thread_count = {},
          .operations = {{"minilm", onnx_minilm}, {"resnet", onnx_resnet}}};
}

}  // namespace bench
