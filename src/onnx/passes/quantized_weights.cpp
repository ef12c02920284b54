// Finds the products and gathers that read a quantized weight, and gives each the weight as one quantized tensor.
// integer_products.cpp describes the nodes that result.
#include <algorithm>

#include "onnx/operators/bit_packing.h"
#include "onnx/passes/packed_values.h"
#include "onnx/passes/passes.h"
#include "onnx/passes/weight_packing.h"

namespace kiln::onnx {
namespace {

struct PackedWeight {
  explicit operator bool() const { return id != no_value; }

  ValueId id = no_value;
  /// The length of its last axis, without any padding.
  std::int64_t depth = 0;
  /// The type of the values that the file describes.
  ElementType type = ElementType::float32;
};

Axes matrix_order(bool transposes) { return transposes ? Axes{1, 0} : Axes{0, 1}; }

class WeightPacker {
 public:
  explicit WeightPacker(Model& model) : values_(model) {}

  /// The sums of a MatMulInteger are cast, and multiplied by the product of the two scales.
  void pack_scaled_sums(Node& node) {
    if (node.type != "Mul") return;
    for (const std::size_t side : {0U, 1U}) {
      const Node* cast = values_.producer(node.input(side), "Cast");
      const Node* scales = values_.producer(node.input(1 - side), "Mul");
      if (cast == nullptr || scales == nullptr || element_type(cast->attributes.integer("to")) != ElementType::float32)
        continue;
      const Node* product = values_.producer(cast->input(0), "MatMulInteger");
      for (const std::size_t first : {0U, 1U}) {
        if (product == nullptr || !is_single_scale(scales->input(first))) continue;
        const ValueId scale = scales->input(1 - first);
        if (!values_.is_stored(scale) || values_.stored(scale).tensor.rank() > 1) continue;
        const PackedWeight weight = pack(product->input(1), scale, product->input(3), 1, 0, {1, 0});
        if (weight)
          return multiply(node, {product->input(0), weight.id, no_value, scales->input(first), product->input(2)},
                          weight);
      }
    }
  }

  void pack_weight_of(Node& node) {
    const std::string& type = node.type;
    if (type == "MatMul" || type == "Gemm") return pack_matmul(node);
    if (type == "Conv") return pack_conv(node);
    if (type == "Gather") return pack_gather(node);
    if (type == "com.microsoft.GatherBlockQuantized") return pack_block_gather(node);
    if (type == "com.microsoft.MatMulNBits") return pack_matmul_nbits(node);
    if (type == "com.microsoft.MatMulIntegerToFloat") return pack_integer_to_float(node);
    if (type == "com.microsoft.DynamicQuantizeMatMul") return pack_dynamic_matmul(node);
    if (type == "MatMulInteger") return center(node, 1, 3, 1, {1, 0});
    if (type == "QLinearMatMul") return center(node, 3, 5, 1, {1, 0});
    if (type == "ConvInteger") return center(node, 1, 3, 0, channels_last_order(node.input(1)));
    if (type == "QLinearConv") return center(node, 3, 5, 0, channels_last_order(node.input(3)));
    if (type == "com.microsoft.QGemm") {
      const bool is_out_in = node.attributes.flag("transB");
      center(node, 3, 5, is_out_in ? 0 : 1, matrix_order(!is_out_in));
    }
  }

 private:
  bool is_single_scale(ValueId id) const {
    if (values_.is_stored(id)) return values_.stored(id).tensor.size() == 1 && values_.stored(id).tensor.rank() < 2;
    const Node* source = values_.producer(id);
    return source != nullptr && source->type == "DynamicQuantizeLinear" && source->outputs.size() > 1 &&
           source->outputs[1] == id;
  }

  /// The order that puts the input channels of a convolution's weight last. It is empty for any other tensor.
  Axes channels_last_order(ValueId weight) const {
    if (!values_.is_stored(weight) || values_.stored(weight).tensor.rank() < 3) return {};
    Axes order = {0};
    for (int axis = 2; axis < values_.stored(weight).tensor.rank(); ++axis) order.push_back(axis);
    order.push_back(1);
    return order;
  }

  PackedWeight pack(ValueId codes, ValueId scale, ValueId zero_point, std::int64_t axis, std::int64_t block,
                    const Axes& order) {
    if (order.empty()) return {};
    Integers settings(order.begin(), order.end());
    settings.insert(settings.end(), {axis, block});
    const ValueId id =
        values_.buffer({codes, scale, zero_point}, settings, scale == no_value ? "centered" : "packed", [&] {
          return packed_weight(
              {values_.stored(codes), values_.stored(scale).tensor, values_.stored(zero_point).tensor, axis, block},
              order);
        });
    if (id == no_value) return {};
    PackedWeight weight = {id, values_.stored(codes).tensor.dim(order.back())};
    if (scale != no_value && values_.stored(scale).tensor.dtype() == DType::f16) weight.type = ElementType::float16;
    if (scale != no_value && values_.stored(scale).tensor.dtype() == DType::bf16) weight.type = ElementType::bfloat16;
    return weight;
  }

  /// The weight that `id` is the values of, with its axes in this order.
  PackedWeight pack_dequantized(ValueId id, Axes order) {
    if (const Node* transpose = values_.producer(id, "Transpose"); transpose != nullptr && order.rank() == 2) {
      const std::span<const std::int64_t> given = transpose->attributes.integers("perm");
      if (!given.empty() && !std::ranges::equal(given, Axes{1, 0})) return {};
      id = transpose->input(0);
      std::ranges::reverse(order);
    }
    PackedWeight weight;
    const Node* source = values_.producer(id, "DequantizeLinear");
    if (source != nullptr && source->input(1) != no_value) {
      weight = pack(source->input(0), source->input(1), source->input(2), source->attributes.integer("axis", 1),
                    source->attributes.integer("block_size", 0), order);
    } else if (source = values_.producer(id, "DequantizePacked"); source != nullptr && order == Axes{0, 1}) {
      weight = pack_gguf_blocks(*source);
    }
    if (weight && source->attributes.integer("output_dtype", 0) != 0)
      weight.type = element_type(source->attributes.integer("output_dtype"));
    return weight;
  }

  PackedWeight pack_gguf_blocks(const Node& source) {
    const std::span<const std::int64_t> shape = source.attributes.integers("shape");
    if (shape.size() != 2) return {};
    const auto make = [&] {
      const AnyTensor values = values_of_gguf_blocks(source.attributes, values_.stored(source.input(0)).tensor);
      return values.dtype() == DType::qfloat ? values : AnyTensor();
    };
    return {values_.buffer({source.input(0)}, {source.outputs[0]}, "packed", make), shape[1]};
  }

  /// The DequantizeLinear that gives `id` from codes with one scale, if there is one.
  const Node* dequantized_activations(ValueId id) const {
    const Node* source = values_.producer(id, "DequantizeLinear");
    const bool suits = source != nullptr && source->input(0) != no_value && is_single_scale(source->input(1)) &&
                       source->attributes.integer("output_dtype", 0) == 0 &&
                       values_.stored(source->input(1)).narrow == ElementType::undefined;
    return suits ? source : nullptr;
  }

  void multiply(Node& node, std::vector<ValueId> inputs, const PackedWeight& weight, Attributes attributes = {}) {
    attributes.set("depth", weight.depth);
    values_.replace(node, "kiln.PackedMatMul", std::move(inputs), std::move(attributes));
  }

  void pack_matmul(Node& node) {
    const PackedWeight weight = pack_dequantized(node.input(1), matrix_order(!node.attributes.flag("transB")));
    if (!weight) return;
    Attributes attributes = node.attributes;
    attributes.set("gemm", std::int64_t{node.type == "Gemm"});
    const Node* source = dequantized_activations(node.input(0));
    if (source == nullptr) return multiply(node, {node.input(0), weight.id, node.input(2)}, weight, attributes);
    multiply(node, {source->input(0), weight.id, node.input(2), source->input(1), source->input(2)}, weight,
             attributes);
  }

  /// A convolution of floats gains nothing from a packed weight.
  void pack_conv(Node& node) {
    const Node* source = dequantized_activations(node.input(0));
    const Node* stored = values_.producer(node.input(1), "DequantizeLinear");
    if (source == nullptr || stored == nullptr || node.attributes.integer("group", 1) != 1) return;
    if (const PackedWeight weight = pack_dequantized(node.input(1), channels_last_order(stored->input(0)))) {
      values_.replace(node, "kiln.PackedConv",
                      {source->input(0), weight.id, node.input(2), source->input(1), source->input(2)},
                      node.attributes);
    }
  }

  void gather(Node& node, const PackedWeight& weight, bool zeros_outside) {
    if (!weight) return;
    Attributes attributes;
    attributes.set("depth", weight.depth);
    attributes.set("to", static_cast<std::int64_t>(weight.type));
    attributes.set("zeros_outside", std::int64_t{zeros_outside});
    values_.replace(node, "kiln.PackedGather", {weight.id, node.input(1)}, std::move(attributes));
  }

  void pack_gather(Node& node) {
    if (node.attributes.integer("axis", 0) == 0) gather(node, pack_dequantized(node.input(0), {0, 1}), false);
  }

  /// Codes that the file stores as u8 are as small as they can be already.
  void pack_block_gather(Node& node) {
    const Attributes& attributes = node.attributes;
    const std::int64_t block = attributes.integer("block_size", 128);
    if (values_.stored(node.input(0)).narrow == ElementType::undefined || node.input(2) == no_value ||
        attributes.integer("gather_axis", 0) != 0 || block < 1)
      return;
    gather(node,
           pack(node.input(0), node.input(2), node.input(3), attributes.integer("quantize_axis", 1), block, {0, 1}),
           true);
  }

  void pack_matmul_nbits(Node& node) {
    if (node.input(2) == no_value || node.input(4) != no_value) return;
    const Attributes& given = node.attributes;
    const std::vector<ValueId> sources = {node.input(1), node.input(2), node.input(3)};
    const Integers settings = {given.integer("K"), given.integer("N"), given.integer("bits", 4),
                               given.integer("block_size")};
    const auto blocked = [&] {
      return BlockedWeight(given, values_.stored(sources[0]).tensor, values_.stored(sources[1]).tensor,
                           values_.stored(sources[2]).tensor);
    };
    Attributes attributes;
    attributes.set("may_round", std::int64_t{given.integer("accuracy_level", 0) == 4});
    const ValueId weight = values_.buffer(sources, settings, "packed", [&] { return packed_weight(blocked()); });
    if (weight == no_value) return;
    ValueId offsets = no_value;
    if (sources[2] != no_value && values_.stored(sources[2]).tensor.kind() == Float) {
      offsets = values_.buffer(sources, settings, "offsets", [&] { return block_offsets(blocked()); });
      if (offsets == no_value) return;
    }
    multiply(node, {node.input(0), weight, node.input(5), no_value, no_value, offsets}, {weight, settings[0]},
             attributes);
  }

  void pack_integer_to_float(Node& node) {
    if (node.input(2) == no_value || node.input(3) == no_value) return;
    if (const PackedWeight weight = pack(node.input(1), node.input(3), node.input(5), 1, 0, {1, 0}))
      multiply(node, {node.input(0), weight.id, node.input(6), node.input(2), node.input(4)}, weight);
  }

  void pack_dynamic_matmul(Node& node) {
    if (node.input(2) == no_value) return;
    Attributes attributes;
    attributes.set("dynamic", std::int64_t{1});
    if (const PackedWeight weight = pack(node.input(1), node.input(2), node.input(3), 1, 0, {1, 0}))
      multiply(node, {node.input(0), weight.id, node.input(4)}, weight, attributes);
  }

  /// For an operator that needs the integer sums themselves.
  void center(Node& node, std::size_t codes, std::size_t zero_point, std::int64_t axis, const Axes& order) {
    const PackedWeight weight = pack(node.input(codes), no_value, node.input(zero_point), axis, 0, order);
    if (!weight) return;
    std::vector<ValueId> inputs = node.inputs;
    inputs[codes] = weight.id;
    if (zero_point < inputs.size()) inputs[zero_point] = no_value;
    node.attributes.set("centered", std::int64_t{1});
    values_.rewire(node, std::move(inputs));
  }

  PackedValues values_;
};

}  // namespace

void pack_quantized_weights(Model& model) {
  WeightPacker packer(model);
  for (const auto step : {&WeightPacker::pack_scaled_sums, &WeightPacker::pack_weight_of}) {
    for_each_graph(model.graph, [&](Graph& graph) {
      for (Node& node : graph.nodes) {
        try {
          (packer.*step)(node);
        } catch (const MemoryError&) {
          throw;
        } catch (const Error&) {
          continue;  // A malformed node stays as it is, and throws if it runs.
        }
      }
    });
  }
  for_each_graph(model.graph, [](Graph& graph) { std::erase_if(graph.nodes, PackedValues::is_dropped); });
}

}  // namespace kiln::onnx
