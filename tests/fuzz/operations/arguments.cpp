#include "operations/arguments.h"

#include <algorithm>
#include <limits>

namespace kiln::fuzz {
namespace {

constexpr std::int64_t most_fresh_elements = 6000;

/// Refuses a shape that would make a run slow.
Shape affordable(const Shape& shape) {
  if (element_count(shape) > 8 * most_fresh_elements) throw ValueError("the fuzzer makes no tensor this large");
  return shape;
}

AnyTensor real_if_complex(const AnyTensor& x) { return x.kind() == Complex ? real(x) : x; }

}  // namespace

AnyTensor Arguments::noted(const AnyTensor& x) {
  // A clone of a quantized view may be f32.
  return used_.emplace_back(plain_ && x.dtype() != DType::qfloat ? x.clone() : x);
}

AnyTensor Arguments::laid_out(const AnyTensor& x) {
  const int layout = below(6);
  if (layout == 1 && x.rank() > 0) return noted(x.flip(-1));
  if (layout == 2 && x.rank() > 1) return noted(x.transpose().clone().transpose());
  if (layout == 3 && x.rank() > 0 && x.size() > 0) return noted(x.narrow(0, 0, 1).expand(x.shape()));
  return noted(x);
}

AnyTensor Arguments::any() {
  const std::vector<AnyTensor>& tensors = variables_.tensors;
  if (tensors.empty()) return fresh();
  return noted(flag() ? tensors[static_cast<std::size_t>(below(static_cast<int>(tensors.size())))] : tensors.back());
}

AnyTensor Arguments::complexes() {
  const AnyTensor x = any();
  return x.kind() == Complex ? x : make_complex(x.to<Float>(), floats(x.shape()));
}

Floats Arguments::floats() {
  const AnyTensor x = real_if_complex(any());
  return (x.kind() == Float ? x : x.to(DType::f32)).as<dynamic>();
}

Ints Arguments::ints() {
  const AnyTensor x = real_if_complex(any());
  if (x.kind() == Int) return x.as<dynamic, Int>();
  return x.kind() == Bool ? x.as<dynamic, Bool>().to<Int>() : clamp(x.as<dynamic>() * 4, -100, 100).to<Int>();
}

Floats Arguments::floats(int rank) {
  Floats x = floats();
  if (rarely()) return x;
  while (x.rank() < rank) x = x.unsqueeze(0);
  return x.rank() > rank ? x.flatten(0, x.rank() - rank) : x;
}

AnyTensor Arguments::fresh() {
  return flag() ? AnyTensor(floats(shape())) : noted(indices(shape(), 100).to<Float>()).to(dtype());
}

Floats Arguments::floats(const Shape& shape) {
  using enum DType;
  Floats x =
      randn(affordable(shape), {.dtype = one_of({f32, f32, f32, f32, f32, f64, f16, bf16}), .generator = generator()});
  if (below(4) == 3) x = x.require_grad();
  if (x.requires_grad()) variables_.leaves.emplace_back(x);
  return laid_out(x).as<dynamic>();
}

Mask Arguments::mask(const Shape& shape) {
  return laid_out(bernoulli<Bool>(0.7, affordable(shape), {.generator = generator()})).as<dynamic, Bool>();
}

Ints Arguments::indices(const Shape& shape, std::int64_t bound) {
  const Ints x = randint(0, std::max<std::int64_t>(bound, 1), affordable(shape), {.generator = generator()});
  return laid_out(rarely() ? x + integer(-1, 1) : x).as<dynamic, Int>();
}

Floats Arguments::beside(const Floats& x) {
  if (flag()) return floats();
  Shape sizes = x.shape();
  for (std::int64_t& each : sizes) each = below(4) == 3 ? 1 : each;
  return floats(sizes);
}

double Arguments::number() {
  using Limits = std::numeric_limits<double>;
  if (rarely()) return one_of({Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity(), 1e300, 1e-300, -0.0});
  return one_of({0.5, 1.0, 2.0, 0.0, -1.0, 0.1, 3.0});
}

DType Arguments::dtype() { return static_cast<DType>(below(static_cast<int>(DType::c128) + 1)); }

Shape Arguments::shape() {
  Shape sizes;
  std::int64_t count = 1;
  for (int rank = rarely() ? max_rank : below(5); rank > 0; --rank) {
    const std::int64_t wanted = one_of({3, 2, 1, 4, 5, 8, 16, 17, 32, 33, 64, 130, 256, 2100, 0});
    sizes.push_back(count * wanted <= most_fresh_elements ? wanted : 1);
    count *= std::max<std::int64_t>(sizes.back(), 1);
  }
  // Sizes that only an empty tensor can have.
  if (element_count(sizes) == 0 && rarely() && sizes.rank() < max_rank) sizes.push_back(INT64_MAX / 8 / count);
  return sizes;
}

Scheme Arguments::scheme() {
  const bool is_gguf = flag();
  const Scheme chosen =
      is_gguf
          ? one_of({Scheme::q8_0(), Scheme::q4_0(), Scheme::q4_1(), Scheme::q5_0(), Scheme::q5_1(), Scheme::q2_k(),
                    Scheme::q3_k(), Scheme::q4_k(), Scheme::q5_k(), Scheme::q6_k(), Scheme::iq4_nl(), Scheme::iq4_xs(),
                    Scheme::mxfp4(), Scheme::tq1_0(), Scheme::tq2_0(), Scheme::iq2_xs()})
          : one_of({Scheme::int8_affine(), Scheme::int8_symmetric(), Scheme::int4_affine(), Scheme::int4_symmetric()});
  const int grouping = below(4);
  if (grouping < 2 || (is_gguf && !rarely())) return chosen;
  return grouping == 2 ? chosen.per_channel(integer(-1, 1)) : chosen.per_block(integer(1, 32));
}

}  // namespace kiln::fuzz
