// Draws the inputs of a trial, and gives each library its copy.
#include "differential/samples.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/dtype/dtype.h"
#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/interop/aten.h"

namespace kiln::differential {
namespace {

template <class Member, class Value>
Input input_with(Input input, Member Input::* member, const Value& value) {
  input.*member = value;
  return input;
}

bool is_unsigned_dtype(DType dtype) { return dtype >= DType::u8 && dtype <= DType::u64; }

/// The bits of an integer dtype's largest value that i64, in which libtorch works for u64, has too.
int value_bits(DType dtype) {
  return std::min(63, static_cast<int>(8 * detail::element_size(dtype)) - (is_unsigned_dtype(dtype) ? 0 : 1));
}

std::int64_t draw_below(std::int64_t limit, at::Generator& generator) {
  return at::randint(limit, {}, generator, at::kLong).item<std::int64_t>();
}

at::Tensor draw_distinct(at::IntArrayRef sizes, const Input& input, DType dtype, at::Generator& generator) {
  const std::int64_t count = c10::multiply_integers(sizes);
  const int float_bits = dtype == DType::bf16 ? 8 : dtype == DType::f16 ? 11 : 24;
  const int bits = kind_of(dtype) == Float ? float_bits : std::min(value_bits(dtype), 32);
  if (count >= std::int64_t{1} << bits) return {};
  const bool above_zero = input.is_positive || is_unsigned_dtype(dtype);
  at::Tensor whole = at::randperm(count, generator, at::kLong).view(sizes) + (above_zero ? 1 : -count / 2);
  if (kind_of(dtype) == Int) return whole;
  return whole.to(at::kDouble) * (4 / static_cast<double>(std::bit_ceil(static_cast<std::uint64_t>(count))));
}

at::Tensor draw_floats(at::IntArrayRef sizes, const Input& input, at::Generator& generator) {
  const double reach = input.has_ties ? 2 : 3;
  const auto [low, high] = input.range.value_or(input.is_positive ? std::pair(0.1, 4.0) : std::pair(-reach, reach));
  at::Tensor x = draw_uniform(sizes, low, high, generator);
  if (input.has_ties) x = at::round(x * 2).clamp(std::ceil(2 * low), std::floor(2 * high)) / 2;
  return input.is_nonzero ? at::copysign(x.abs().clamp_min(0.25), x) : x;
}

at::Tensor draw_integers(at::IntArrayRef sizes, const Input& input, DType dtype, at::Generator& generator) {
  const double reach = input.has_ties ? 2 : 100;
  const bool is_unsigned = is_unsigned_dtype(dtype);
  const auto [low, high] = input.range.value_or(is_unsigned ? std::pair(0.0, 2 * reach) : std::pair(-reach, reach));
  const double bound = std::ldexp(1, std::min(value_bits(dtype), 52));
  const double lowest = input.is_positive ? 1 : is_unsigned ? 0 : -bound;
  const auto first = static_cast<std::int64_t>(std::max(std::ceil(low), lowest));
  const auto last = static_cast<std::int64_t>(std::min(std::floor(high), bound - 1));
  const at::Tensor x = at::randint(first, std::max(first, last) + 1, sizes, generator, at::kLong);
  return input.is_nonzero ? x.masked_fill(x == 0, 1) : x;
}

at::Tensor draw_indices(at::IntArrayRef sizes, const Input& input, std::int64_t size, at::Generator& generator) {
  const std::int64_t first = input.first_index.at(size);
  const std::int64_t limit = input.index_limit.at(size);
  if (c10::multiply_integers(sizes) == 0) return at::empty(sizes, at::kLong);
  if (limit <= first || (limit - 1) >> value_bits(input.index_dtype) > 0) return {};
  if (!input.is_distinct || sizes.empty()) return at::randint(first, limit, sizes, generator, at::kLong);
  if (sizes.back() > limit - first) return {};
  std::vector<std::int64_t> all = sizes.vec();
  all.back() = limit - first;
  return draw_uniform(all, 0, 1, generator).argsort(std::int64_t{-1}).narrow(-1, 0, sizes.back()).contiguous() + first;
}

void sprinkle(at::Tensor& x, const Input& input, const Trial& trial, at::Generator& generator) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  const bool unrestricted = !input.range && !input.is_positive;
  at::Tensor choices;
  if (kind_of(trial.dtype) == Int) {
    if (!unrestricted || trial.dtype == DType::u64) return;
    // Not the very lowest, whose quotient by -1 makes libtorch trap.
    const std::int64_t largest = std::numeric_limits<std::int64_t>::max() >> (63 - value_bits(trial.dtype));
    choices = at::tensor({largest, largest - 1, is_unsigned_dtype(trial.dtype) ? largest / 2 + 1 : -largest});
  } else if (trial.specials == Specials::many) {
    choices = at::tensor({nan, infinity, -infinity, unrestricted && !input.is_nonzero ? 0 : nan});
  } else {
    choices = trial.specials == Specials::few_nans ? at::tensor({nan}) : at::tensor({infinity, -infinity});
  }
  const std::int64_t count = trial.specials == Specials::many ? x.numel() / 4 + 1 : 2;
  const at::Tensor positions = at::randint(x.numel(), {count}, generator, at::kLong);
  // The last element is in the tail of a vector loop.
  if (draw_below(2, generator) == 0) positions[0] = x.numel() - 1;
  x.put_(positions, choices.take(at::randint(choices.numel(), {count}, generator, at::kLong)));
}

at::Tensor draw_elements(const Input& input, const Trial& trial, std::int64_t size, at::Generator& generator) {
  const Shape shape = shape_at(input, size);
  const at::IntArrayRef sizes(shape.data(), shape.size());
  if (input.role == Input::Role::indices) return draw_indices(sizes, input, size, generator);
  if (input.role == Input::Role::mask || trial.dtype == DType::boolean)
    return draw_uniform(sizes, 0, 1, generator) < 0.6;
  if (input.is_distinct) return draw_distinct(sizes, input, trial.dtype, generator);
  at::Tensor x = kind_of(trial.dtype) == Float ? rounded_to(draw_floats(sizes, input, generator), trial.dtype)
                                               : draw_integers(sizes, input, trial.dtype, generator);
  if (trial.specials != Specials::none && !input.is_finite && !input.is_sorted && x.numel() > 0) {
    sprinkle(x, input, trial, generator);
  }
  return x;
}

/// Sets `sample.stored` so that its view has the elements `x`, or repeats some of them if it is a broadcast.
void arrange(Sample& sample, const at::Tensor& x, at::Generator& generator) {
  const std::int64_t rank = x.dim();
  switch (sample.arrangement) {
    case Arrangement::permuted: {
      const at::Tensor order = at::randperm(rank, generator, at::kLong);
      sample.axes.assign(order.data_ptr<std::int64_t>(), order.data_ptr<std::int64_t>() + rank);
      if (std::ranges::is_sorted(sample.axes)) std::ranges::reverse(sample.axes);
      std::vector<std::int64_t> inverse(sample.axes.size());
      for (std::int64_t axis = 0; const std::int64_t source : sample.axes) {
        inverse[static_cast<std::size_t>(source)] = axis++;
      }
      sample.stored = x.permute(inverse).contiguous();
      return;
    }
    case Arrangement::flipped: {
      const std::int64_t chosen = 1 + draw_below((std::int64_t{1} << rank) - 1, generator);
      for (std::int64_t axis = 0; axis < rank; ++axis) {
        if ((chosen >> axis & 1) != 0) sample.axes.push_back(axis);
      }
      sample.stored = x.flip(sample.axes);
      return;
    }
    case Arrangement::offset:
    case Arrangement::stepped: {
      // The gaps hold what spoils a result if it is read.
      std::vector<std::int64_t> sizes = x.sizes().vec();
      sizes.back() = sample.arrangement == Arrangement::offset ? sizes.back() + 3 : 2 * sizes.back() + 1;
      sample.stored = at::full(sizes, x.is_floating_point() ? std::nan("") : 111, x.options());
      (sample.arrangement == Arrangement::offset ? sample.stored.narrow(-1, 1, x.size(-1))
                                                 : sample.stored.slice(-1, 1, std::nullopt, 2))
          .copy_(x);
      return;
    }
    case Arrangement::broadcast:
      sample.stored = x.narrow(draw_below(rank, generator), 0, 1).contiguous();
      return;
    case Arrangement::pending:
      sample.stored = x.is_floating_point() ? -x : rounded_to(~x, sample.dtype);
      return;
    default:
      sample.stored = x;
  }
}

}  // namespace

Input Input::within(double low, double high) const { return input_with(*this, &Input::range, std::pair(low, high)); }
Input Input::positive() const { return input_with(*this, &Input::is_positive, true); }
Input Input::unit() const { return within(0.05, 0.95); }
Input Input::nonzero() const { return input_with(*this, &Input::is_nonzero, true); }
Input Input::ties() const { return input_with(*this, &Input::has_ties, true); }
Input Input::distinct() const { return input_with(*this, &Input::is_distinct, true); }
Input Input::sorted() const { return input_with(*this, &Input::is_sorted, true); }
Input Input::finite() const { return input_with(*this, &Input::is_finite, true); }
Input Input::constant() const { return input_with(*this, &Input::is_constant, true); }
Input Input::below(Extent limit) const { return input_with(*this, &Input::index_limit, limit); }
Input Input::from(Extent first) const { return input_with(*this, &Input::first_index, first); }
Input Input::of(DType dtype) const { return input_with(*this, &Input::index_dtype, dtype); }

AnyTensor Sample::viewed(const AnyTensor& copy) const {
  switch (arrangement) {
    case Arrangement::permuted:
      return copy.permute(axes);
    case Arrangement::flipped:
      return copy.flip(Axes(axes));
    case Arrangement::offset:
      return copy.narrow(-1, 1, shape.back());
    case Arrangement::stepped:
      return copy.movedim(-1, 0).slice(Range{.start = 1, .step = 2}).movedim(0, -1);
    case Arrangement::broadcast:
      return copy.expand(shape);
    case Arrangement::pending:
      if (copy.kind() == Float) return -copy.as<dynamic>();
      return copy.kind() == Int ? AnyTensor(~copy.as<dynamic, Int>()) : AnyTensor(~copy.as<dynamic, Bool>());
    default:
      return copy;
  }
}

at::Tensor Sample::viewed(const at::Tensor& copy) const {
  switch (arrangement) {
    case Arrangement::permuted:
      return copy.permute(axes).contiguous();
    case Arrangement::flipped:
      return copy.flip(axes);
    case Arrangement::offset:
      return copy.narrow(-1, 1, shape.back()).contiguous();
    case Arrangement::stepped:
      return copy.slice(-1, 1, std::nullopt, 2).contiguous();
    case Arrangement::broadcast:
      return copy.expand({shape.data(), shape.size()}).contiguous();
    case Arrangement::pending:
      return copy.is_floating_point() ? -copy : rounded_to(~copy, dtype);
    default:
      return copy.clone();
  }
}

Shape shape_at(const Input& input, std::int64_t size) {
  Shape shape;
  for (const Extent extent : input.shape) shape.push_back(extent.at(size));
  return shape;
}

std::optional<Sample> draw(const Input& input, const Trial& trial, std::int64_t size, at::Generator& generator) {
  using enum Arrangement;
  at::Tensor x = draw_elements(input, trial, size, generator);
  if (!x.defined()) return std::nullopt;
  if (input.is_sorted) x = std::get<0>(x.sort(-1));

  Sample sample = {.input = &input, .dtype = trial.dtype, .shape = x.sizes(), .arrangement = trial.arrangement};
  if (input.role == Input::Role::indices) sample.dtype = input.index_dtype;
  if (input.role == Input::Role::mask) sample.dtype = DType::boolean;
  Arrangement& layout = sample.arrangement;
  if (layout == mixed) layout = static_cast<Arrangement>(draw_below(static_cast<int>(borrowed), generator));
  if (layout == broadcast && (input.is_distinct || x.numel() == 0)) layout = flipped;
  if (layout == permuted && x.dim() == 1) layout = stepped;
  if (x.dim() == 0 && layout < pending) layout = contiguous;
  // In i64, the complement of a u64 would pass for a negative number.
  if (layout == pending && sample.dtype == DType::u64) layout = contiguous;
  arrange(sample, x, generator);
  return sample;
}

at::Tensor draw_uniform(at::IntArrayRef sizes, double low, double high, at::Generator& generator) {
  return at::empty(sizes, at::kDouble).uniform_(low, high, generator);
}

at::Tensor rounded_to(const at::Tensor& x, DType dtype) { return x.to(detail::aten_dtype(dtype)).to(x.scalar_type()); }

AnyTensor kiln_copy(const at::Tensor& x, DType dtype) { return from_aten(x.to(detail::aten_dtype(dtype))).clone(); }

}  // namespace kiln::differential
