// The operators that draw random numbers.
#include "kiln/random.h"

#include <atomic>
#include <bit>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/sampling.h"
#include "kiln/softmax.h"
#include "onnx/operators/elementwise.h"
#include "onnx/operators/families.h"

namespace kiln::onnx {
namespace {

/// The source of one call's draws. Without a seed it is Kiln's default generator. With one it depends only on that
/// and on how often the node has drawn since the model was loaded, so calls differ and yet each load repeats them.
class NodeGenerator {
 public:
  explicit NodeGenerator(const Call& c) {
    if (!c.attributes.has("seed")) return;
    const std::uint64_t seed = c.node().type == "Dropout" ? static_cast<std::uint64_t>(c.attributes.integer("seed"))
                                                          : std::bit_cast<std::uint32_t>(c.attributes.number("seed"));
    const std::uint64_t call = std::atomic_ref(c.node().seeded_calls).fetch_add(1, std::memory_order_relaxed);
    seeded_.emplace(seed ^ (call << 32));
  }

  Generator* get() { return seeded_ ? &*seeded_ : nullptr; }

 private:
  std::optional<Generator> seeded_;
};

DType dtype_to_draw(const Call& c, DType otherwise) {
  return c.attributes.has("dtype") ? dtype_named(c.attributes.integer("dtype")) : otherwise;
}

template <bool IsNormal>
AnyTensor drawn_from_distribution(const Call& c, const Shape& shape, DType dtype, Device device) {
  NodeGenerator generator(c);
  const RandomOptions options{.dtype = dtype, .device = device, .generator = generator.get()};
  const double offset = c.attributes.number(IsNormal ? "mean" : "low", 0);
  const double scale = IsNormal ? c.attributes.number("scale", 1) : c.attributes.number("high", 1) - offset;
  const AnyTensor standard = IsNormal ? randn(shape, options) : rand(shape, options);
  return with_dtype(widened_half(standard) * scale + offset, dtype);
}

template <bool IsNormal>
Outputs run_random(const Call& c) {
  return drawn_from_distribution<IsNormal>(c, Shape(c.attributes.integers("shape")), dtype_to_draw(c, DType::f32),
                                           c.model_device());
}

template <bool IsNormal>
Outputs run_random_like(const Call& c) {
  const AnyTensor x = c[0];
  return drawn_from_distribution<IsNormal>(c, x.shape(), dtype_to_draw(c, result_dtype_for(x)), x.device());
}

Outputs run_bernoulli(const Call& c) {
  const AnyTensor x = c[0];
  NodeGenerator generator(c);
  return with_dtype(bernoulli<Bool>(x, {.device = x.device(), .generator = generator.get()}),
                    dtype_to_draw(c, result_dtype_for(x)));
}

Outputs run_multinomial(const Call& c) {
  const AnyTensor logits = c[0].detach();
  if (logits.rank() != 2) fail<ShapeError>("the input is {}, and must be [batch, classes]", logits.shape());
  const DType dtype = dtype_to_draw(c, DType::i32);
  if (dtype != DType::i32 && dtype != DType::i64) fail<TypeError>("dtype is {}, and must be i32 or i64", dtype);
  NodeGenerator generator(c);
  return with_dtype(categorical(softmax(widened_half(logits), 1), c.attributes.integer("sample_size", 1),
                                {.replacement = true, .generator = generator.get()}),
                    dtype);
}

Outputs run_dropout(const Call& c) {
  const AnyTensor x = c[0];
  if (!c.has(2) || !c.flag(2)) {
    if (!c.wants(1)) return x;
    return {x, with_dtype(ones<Bool>(x.shape(), c.options(DType::boolean)),
                          c.opset() < 10 ? result_dtype_for(x) : DType::boolean)};
  }
  const double ratio = c.has(1) ? c.number(1) : 0.5;
  if (!(ratio >= 0 && ratio < 1)) fail<ValueError>("ratio is {}, and must be at least 0 and below 1", ratio);
  if (is_narrow(c.value(0).narrow)) fail<TypeError>("in training it does not take {}", c.value(0).narrow);
  NodeGenerator generator(c);
  const AnyTensor kept = bernoulli<Bool>(1 - ratio, x.shape(), {.device = x.device(), .generator = generator.get()});
  return {where(kept, x * (1 / (1 - ratio)), 0), kept};
}

std::string drawn_type_refusal(const Node& node) { return refusal_of_type(node, "dtype"); }

constexpr Operator random_row(std::string_view type, std::int64_t since, Outputs (*run)(const Call&),
                              std::string_view attributes, InputSet settings = {}) {
  return {.type = type,
          .since = since,
          .run = run,
          .attributes = attributes,
          .settings = settings,
          .is_random = true,
          .refusal = drawn_type_refusal};
}

}  // namespace

Family random_operators() {
  static constexpr Operator rows[] = {
      random_row("RandomUniform", 1, run_random<false>, "dtype high low seed shape"),
      random_row("RandomNormal", 1, run_random<true>, "dtype mean scale seed shape"),
      random_row("RandomUniformLike", 1, run_random_like<false>, "dtype high low seed"),
      random_row("RandomNormalLike", 1, run_random_like<true>, "dtype mean scale seed"),
      random_row("Bernoulli", 15, run_bernoulli, "dtype seed"),
      random_row("Multinomial", 7, run_multinomial, "dtype sample_size seed"),
      {.type = "Dropout", .since = 7, .run = run_dropout, .attributes = "ratio"},
      random_row("Dropout", 12, run_dropout, "seed", {1, 2}),
  };
  return rows;
}

}  // namespace kiln::onnx
