#include "kiln/nn/sequential.h"

#include "core/fail.h"
#include "platform/type_name.h"

namespace kiln::nn {

void Sequential::visit_members(Visitor& visitor) {
  for (std::size_t i = 0; i < layers_.size(); ++i) layers_[i]->visit(std::to_string(i), visitor);
}

AnyTensor Sequential::forward(const AnyTensor& x) const {
  if (layers_.empty()) return x.clone();
  AnyTensor result = x;
  for (const auto& layer : layers_) result = (*layer)(result);
  return result;
}

void* Sequential::find(std::int64_t index, const std::type_info& type) const {
  const std::int64_t count = std::ssize(layers_);
  if (index < -count || index >= count)
    detail::fail<IndexError>("Sequential::at: the index {} is out of range for {} layers", index, count);
  void* layer = layers_[static_cast<std::size_t>((index + count) % count)]->get(type);
  if (layer == nullptr) detail::fail<TypeError>("Sequential::at: layer {} is no {}", index, detail::type_name(type));
  return layer;
}

}  // namespace kiln::nn
