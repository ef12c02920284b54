/// \file
/// A sequence of layers of any types.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "kiln/nn/module.h"

namespace kiln {
namespace detail {

/// Becomes whichever typed tensor a layer takes, or throws as `as` does.
struct TypedOnDemand {
  template <int Rank, Kind K>
  operator Tensor<Rank, K>() const {
    return tensor.as<Rank, K>();
  }

  const AnyTensor& tensor;
};

class AnyLayer {
 public:
  virtual ~AnyLayer() = default;

  virtual AnyTensor operator()(const AnyTensor& x) const = 0;
  virtual void visit(std::string_view name, nn::Visitor& visitor) = 0;
  /// The layer if it is of that type, else null.
  virtual void* get(const std::type_info& type) = 0;
};

template <class Layer>
class LayerOf final : public AnyLayer {
 public:
  explicit LayerOf(Layer layer) : layer_(std::move(layer)) {}

  AnyTensor operator()(const AnyTensor& x) const override {
    if constexpr (std::is_invocable_v<const Layer&, const AnyTensor&>) {
      return layer_(x);
    } else if constexpr (std::is_invocable_v<const Layer&, const Tensor<dynamic>&>) {
      return layer_(x.as<dynamic>());
    } else {
      static_assert(std::is_invocable_v<const Layer&, TypedOnDemand>,
                    "kiln: a layer of a Sequential needs a const operator() that takes one tensor");
      return layer_(TypedOnDemand{x});
    }
  }
  void visit(std::string_view name, nn::Visitor& visitor) override {
    if constexpr (Module<Layer>) visitor(name, layer_);
  }
  void* get(const std::type_info& type) override { return type == typeid(Layer) ? &layer_ : nullptr; }

 private:
  Layer layer_;
};

}  // namespace detail

namespace nn {

/// Gives the result of each layer to the next. Their names are their positions, from 0.
///
/// A layer is a module, or a function that holds no tensors, such as `[](const auto& x) { return mish(x); }`. Ranks are
/// checked when it runs.
class Sequential {
 public:
  Sequential() = default;
  template <class... Layers>
  explicit Sequential(Layers... layers) {
    (append(std::move(layers)), ...);
  }

  template <class Layer>
  void append(Layer layer) {
    static_assert(detail::Module<Layer> || std::is_trivially_destructible_v<Layer>,
                  "kiln: this layer may hold tensors that would never be trained or saved; give it a KILN_MODULE");
    layers_.push_back(std::make_unique<detail::LayerOf<Layer>>(std::move(layer)));
  }

  /// A `Float` result of dynamic rank, or an `AnyTensor` for one.
  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x) const {
    constexpr Kind kind = K == detail::dynamic_kind ? K : Float;
    return forward(detail::untyped(x)).template as<dynamic, kind>();
  }

  std::size_t size() const { return layers_.size(); }

  /// Throws `IndexError` if there is no such layer, and `TypeError` if it is of another type.
  template <class Layer>
  Layer& at(detail::Size index) {
    return *static_cast<Layer*>(find(index, typeid(Layer)));
  }
  template <class Layer>
  const Layer& at(detail::Size index) const {
    return *static_cast<const Layer*>(find(index, typeid(Layer)));
  }

  void visit_members(Visitor& visitor);

 private:
  AnyTensor forward(const AnyTensor& x) const;
  void* find(std::int64_t index, const std::type_info& type) const;

  std::vector<std::unique_ptr<detail::AnyLayer>> layers_;
  [[maybe_unused]] NoCopy no_copy_;
};

}  // namespace nn
}  // namespace kiln
