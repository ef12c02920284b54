#include "backend/cpu/jit/random_launch.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <map>
#include <utility>
#include <vector>

namespace kiln::test::jit {
namespace {

using detail::Layout;
using detail::Op;
using detail::ReduceOp;
using detail::ValueId;

enum class Elements : std::uint8_t { tame, some_edges, wild };

/// A prime, so that the elements do not repeat with the period of an axis.
constexpr std::int64_t stock_length = 2053;

/// Operands are cut from a stock of elements, since making each one would take longer than the launches do.
const Bytes& stock_of(DType dtype, Elements kind) {
  static std::map<std::pair<DType, Elements>, Bytes> stocks;
  Bytes& stock = stocks[{dtype, kind}];
  if (!stock.empty()) return stock;
  model::Dice dice(static_cast<std::uint64_t>(dtype) * 3 + static_cast<std::uint64_t>(kind));
  const std::int64_t size = detail::element_size(dtype);
  const Bytes& edges = edge_elements(dtype);
  stock.resize(static_cast<std::size_t>(stock_length * size));
  for (std::byte* element = stock.data(); element != stock.data() + stock.size(); element += size) {
    detail::Bits bits;
    if (dtype == DType::boolean || dice.percent(kind == Elements::wild ? 40 : (kind == Elements::tame ? 0 : 3))) {
      std::copy_n(edges.begin() + dice.between(0, std::ssize(edges) / size - 1) * size, size, bits.bytes);
    } else if (kind_of(dtype) == Float) {
      const int exponent = kind == Elements::wild ? dice.below(80) - 90 : -50;
      bits = detail::to_bits(std::ldexp(static_cast<double>(dice.between(-(1LL << 52), 1LL << 52)), exponent), dtype);
    } else {
      const std::int64_t most = kind == Elements::wild ? std::int64_t{1} << dice.below(62) : 12;
      const std::int64_t value = dice.between(-most, most);
      std::memcpy(bits.bytes, &value, sizeof(value));
    }
    std::copy_n(bits.bytes, size, element);
  }
  return stock;
}

/// The number of elements from the start of the memory to the last one of `layout`.
std::int64_t extent_of(const Layout& layout) {
  std::int64_t last = layout.offset;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    last += (layout.shape[axis] - 1) * std::max<std::int64_t>(layout.strides[axis], 0);
  }
  return last + 1;
}

class LaunchAuthor {
 public:
  LaunchAuthor(model::Dice& dice, const Shape& shape, ProgramStyle style)
      : dice_(dice),
        style_(style),
        launch_(shape),
        program_(launch_.program),
        plain_percent_(dice.one_of({0, 50, 80, 100})),
        // One NaN among many inputs would hide all the others.
        elements_(style == ProgramStyle::crowded
                      ? Elements::tame
                      : dice.one_of({Elements::tame, Elements::some_edges, Elements::wild})) {}

  Launch elementwise() && {
    const DType dtype = dice_.dtype();
    write_program(dtype);
    add_side_outputs(true);
    const std::optional<std::size_t> input = replaceable_input(program_.code.size() - 1, false);
    if (input && dice_.percent(40)) {
      launch_.out_layout = program_.inputs[*input].layout;
      launch_.out_region = launch_.input_regions[*input];
    } else {
      launch_.streams = dice_.percent(20);
      if (!launch_.streams && dice_.percent(35)) launch_.out_layout = layout(false);
      launch_.out_region = launch_.add_blank_region(dtype, extent_of(launch_.out_layout));
    }
    return std::move(launch_);
  }

  Launch reduction() && {
    using enum ReduceOp;
    const ReduceOp op = dice_.one_of({sum, sum, sum, sum, mean, mean, prod, max, min, argmax, argmin});
    DType dtype = dice_.one_of({DType::f32, DType::f32, DType::f64});
    if (op != mean && dice_.percent(20)) dtype = dice_.one_of({DType::i64, DType::u64});
    if ((op == max || op == min) && dice_.percent(30)) dtype = dice_.one_of({DType::i32, DType::u8, DType::boolean});
    if (dice_.percent(60)) elements_ = Elements::tame;
    write_program(dtype);
    add_side_outputs(false);
    const int rank = program_.shape.rank();
    const int last = dice_.percent(50) ? rank - 1 : dice_.below(rank);
    const int first = dice_.percent(60) ? last : dice_.below(last + 1);
    auto& [outer, length, inner] = launch_.dims;
    for (int axis = 0; axis < rank; ++axis)
      (axis < first ? outer : (axis > last ? inner : length)) *= program_.shape[axis];
    launch_.reduction = op;
    launch_.out_region = launch_.add_blank_region(detail::gives_indices(op) ? DType::i64 : dtype, outer * inner);
    return std::move(launch_);
  }

 private:
  /// A view with any of a permutation, gaps between rows, steps and flips. An input may also be broadcast.
  Layout layout(bool is_input) {
    const Shape& shape = program_.shape;
    Layout view = detail::row_major(shape);
    if (is_input && dice_.percent(plain_percent_)) return view;
    const Axes order = dice_.percent(15) ? dice_.permutation(shape.rank()) : detail::all_axes(shape.rank());
    const int broadcast_percent = is_input ? dice_.one_of({0, 0, 50, 50, 90}) : 0;
    const bool has_gaps = dice_.percent(50);
    const bool has_steps = dice_.percent(30);
    view.offset = dice_.percent(20) ? dice_.below(9) : 0;
    std::int64_t stride = 1;
    for (int i = shape.rank() - 1; i >= 0; --i) {
      const std::int64_t size = shape[order[i]];
      const std::int64_t step =
          dice_.percent(broadcast_percent) ? 0 : (has_steps ? dice_.one_of({1, 1, 2, 3, -1, -2}) : 1);
      view.strides[order[i]] = step * stride;
      if (step < 0) view.offset -= (size - 1) * step * stride;
      if (step != 0) stride *= size * std::abs(step) + (has_gaps ? dice_.below(3) : 0);
    }
    return view;
  }

  Bytes elements(DType dtype, std::int64_t count) {
    const Bytes& stock = stock_of(dtype, elements_);
    const auto size = static_cast<std::size_t>(detail::element_size(dtype));
    Bytes bytes(static_cast<std::size_t>(count) * size);
    std::size_t from = static_cast<std::size_t>(dice_.below(stock_length)) * size;
    for (std::size_t done = 0; done < bytes.size(); from = 0) {
      const std::size_t part = std::min(bytes.size() - done, stock.size() - from);
      std::memcpy(&bytes[done], &stock[from], part);
      done += part;
    }
    return bytes;
  }

  DType dtype_of(std::size_t value) const { return program_.code[value].dtype; }

  ValueId leaf(DType dtype) {
    if (dice_.percent(20)) {
      detail::Bits scalar;
      std::ranges::copy(elements(dtype, 1), scalar.bytes);
      return program_.constant(scalar, dtype);
    }
    const Layout view = layout(true);
    return launch_.load(dtype, view, elements(dtype, extent_of(view)));
  }

  /// An earlier value, a leaf, or a new tree of operations that is at most `depth` deep.
  ValueId operand(DType dtype, int depth) {
    if (dice_.percent(25)) {
      std::vector<ValueId> earlier;
      for (std::size_t i = 0; i < program_.code.size(); ++i) {
        if (dtype_of(i) == dtype) earlier.push_back(static_cast<ValueId>(i));
      }
      if (!earlier.empty()) return earlier[static_cast<std::size_t>(dice_.between(0, std::ssize(earlier) - 1))];
    }
    return depth == 0 || dice_.percent(15) ? leaf(dtype) : operation(dtype, depth);
  }

  Op operation_giving(DType dtype) {
    // The functions are most of the table, and chains of them soon give nothing but NaN.
    const bool may_be_expensive = dice_.percent(style_ == ProgramStyle::mixed ? 50 : 5);
    while (true) {
      const auto op = static_cast<Op>(dice_.between(0, std::ssize(detail::op_infos) - 1));
      if (detail::is_comparison(op) ? dtype != DType::boolean : !applies_to(op, dtype)) continue;
      if (may_be_expensive || detail::info_of(op).cost == detail::OpCost::cheap) return op;
    }
  }

  ValueId operation(DType dtype, int depth) {
    if (dice_.percent(detail::is_half(dtype) ? 80 : 20)) {
      DType from = dtype;
      while (!is_direct_cast(from, dtype)) from = dice_.dtype();
      return program_.emit({Op::cast, dtype, {operand(from, depth - 1)}});
    }
    detail::Instruction instruction = {dice_.percent(8) ? Op::where : operation_giving(dtype), dtype};
    const DType from = detail::is_comparison(instruction.op) ? detail::arithmetic_dtype(dice_.dtype()) : dtype;
    for (std::size_t k = 0; k < static_cast<std::size_t>(detail::arity(instruction.op)); ++k) {
      instruction.operands[k] = operand(instruction.op == Op::where && k == 0 ? DType::boolean : from, depth - 1);
    }
    if (divides_integers(instruction.op, dtype)) {
      ValueId& divisor = instruction.operands[1];
      const ValueId is_nonzero = program_.emit({Op::cast, DType::boolean, {divisor}});
      divisor =
          program_.emit({Op::where, dtype, {is_nonzero, divisor, program_.constant(detail::to_bits(3, dtype), dtype)}});
    }
    return program_.emit(instruction);
  }

  ValueId converted(ValueId value, DType dtype) {
    if (dtype_of(value) == dtype) return value;
    if (!is_direct_cast(dtype_of(value), dtype)) value = converted(value, DType::f32);
    return program_.emit({Op::cast, dtype, {value}});
  }

  void write_program(DType dtype) {
    if (style_ == ProgramStyle::mixed) {
      operation(dtype, dice_.one_of({1, 2, 3, 3, 4, 5}));
      return;
    }
    // All terms are computed before the first is used, and each is used twice.
    const DType wide = detail::arithmetic_dtype(dtype);
    std::vector<ValueId> terms(static_cast<std::size_t>(dice_.between(8, 44)));
    for (ValueId& term : terms) term = operand(dice_.percent(75) ? wide : dice_.dtype(), dice_.below(3));
    terms.reserve(2 * terms.size());
    for (std::size_t i = terms.size(); i-- > 0;) terms.push_back(terms[i]);
    ValueId total = leaf(wide);
    for (const ValueId term : terms) {
      const Op op =
          dtype == DType::boolean ? dice_.one_of({Op::bit_xor, Op::equal}) : dice_.one_of({Op::add, Op::subtract});
      total = program_.emit({op, wide, {converted(term, wide), total}});
    }
    converted(total, dtype);
  }

  /// An input that has the dtype of `value`, that no later instruction reads, and that no other output replaces.
  std::optional<std::size_t> replaceable_input(std::size_t value, bool must_be_row_major) const {
    const auto& instructions = program_.code.instructions;
    for (std::size_t load = 0; load < value; ++load) {
      if (instructions[load].op != Op::load || dtype_of(load) != dtype_of(value)) continue;
      const std::size_t input = instructions[load].operands[0];
      const Layout& view = program_.inputs[input].layout;
      if (must_be_row_major ? view != detail::row_major(view.shape) : view.distinct_count() < view.count()) continue;
      const auto reads_it = [&](const detail::Instruction& later) {
        return std::count(later.operands.begin(), later.operands.begin() + detail::arity(later.op), load) > 0;
      };
      if (std::ranges::count(launch_.side_regions, launch_.input_regions[input]) == 0 &&
          std::none_of(instructions.begin() + static_cast<std::ptrdiff_t>(value) + 1, instructions.end(), reads_it)) {
        return input;
      }
    }
    return std::nullopt;
  }

  void add_side_outputs(bool may_replace_inputs) {
    const int percent = dice_.one_of({0, 0, 10, 40});
    for (std::size_t value = 0; value < program_.code.size() && launch_.side_regions.size() < 40; ++value) {
      if (detail::arity(program_.code[value].op) == 0 || !dice_.percent(percent)) continue;
      const auto input = may_replace_inputs && dice_.percent(50) ? replaceable_input(value, true) : std::nullopt;
      launch_.add_side_output(static_cast<ValueId>(value),
                              input ? launch_.input_regions[*input]
                                    : launch_.add_blank_region(dtype_of(value), detail::count_of(program_.shape)));
    }
  }

  model::Dice& dice_;
  ProgramStyle style_;
  Launch launch_;
  detail::BoundProgram& program_;
  /// The chance that an input is row-major.
  int plain_percent_;
  Elements elements_;
};

}  // namespace

Launch random_elementwise(model::Dice& dice, const Shape& shape, ProgramStyle style) {
  return LaunchAuthor(dice, shape, style).elementwise();
}

Launch random_reduction(model::Dice& dice, const Shape& shape, ProgramStyle style) {
  return LaunchAuthor(dice, shape, style).reduction();
}

}  // namespace kiln::test::jit
