// The steps that compute a new tensor.
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "fusion/property/author.h"
#include "kiln/comparison.h"
#include "kiln/products.h"
#include "kiln/reduction.h"

namespace kiln::test::model {

const char* Author::name_of(Op op) {
  using enum Op;
  constexpr std::pair<Op, const char*> names[] = {
      {negate, "negate"},   {abs, "abs"},        {sign, "sign"},      {square, "square"}, {sqrt, "sqrt"},
      {exp, "exp"},         {log, "log"},        {tanh, "tanh"},      {relu, "relu"},     {floor, "floor"},
      {ceil, "ceil"},       {round, "round"},    {trunc, "trunc"},    {bit_not, "~"},     {add, "+"},
      {subtract, "-"},      {Op::multiply, "*"}, {divide, "/"},       {remainder, "%"},   {maximum, "maximum"},
      {minimum, "minimum"}, {bit_and, "&"},      {bit_or, "|"},       {bit_xor, "^"},     {equal, "=="},
      {not_equal, "!="},    {lower, "<"},        {lower_equal, "<="}, {greater, ">"},     {greater_equal, ">="}};
  for (const auto& [named, text] : names) {
    if (named == op) return text;
  }
  return "?";
}

bool Author::divides_by_zero(Op op, const Array& divisor) {
  if (divisor.kind() != Int || (op != Op::divide && op != Op::remainder)) return false;
  const Cells cells = cells_of(divisor);
  return std::any_of(cells.begin(), cells.end(), [](Cell cell) { return cell.whole == 0; });
}

int Author::cast(int name, DType dtype) {
  return program_.compute(
      fmt::format("cast t{}", name), [=](Variables& v) { return v[name].to(dtype); },
      model::cast(program_[name], dtype));
}

int Author::clone(int name) {
  const Array& x = program_[name];
  return program_.define(
      fmt::format("clone t{}", name), [=](Variables& v) { return v[name].clone(); },
      array_of(x.dtype, x.shape, cells_of(x)));
}

int Author::unary(int name, Op op) {
  return program_.compute(
      fmt::format("{} t{}", name_of(op), name), [=](Variables& v) { return detail::unary(op, v[name]); },
      model::unary(op, program_[name]));
}

int Author::unary(int name) {
  using enum Op;
  const Kind kind = program_[name].kind();
  if (kind == Bool) return unary(name, bit_not);
  if (kind == Int) return unary(name, dice_.one_of({negate, abs, sign, square, relu, floor, bit_not}));
  const Op op = dice_.one_of({negate, abs, sign, square, sqrt, exp, log, tanh, tanh, relu, floor, ceil, round, trunc});
  // A NaN hides every later fault in its element, so they are kept rare.
  return unary((op == sqrt || op == log) && dice_.percent(85) ? unary(name, abs) : name, op);
}

int Author::binary(int name) {
  using enum Op;
  const DType own = plain(program_[name].dtype);
  Op op = dice_.one_of({equal, not_equal, lower, lower_equal, greater, greater_equal});
  if (dice_.percent(88)) {
    const bool bitwise = kind_of(own) == Bool || (kind_of(own) == Int && dice_.percent(25));
    op = bitwise ? dice_.one_of({bit_and, bit_or, bit_xor})
                 : dice_.one_of({add, add, add, subtract, subtract, Op::multiply, Op::multiply, Op::multiply, divide,
                                 divide, remainder, maximum, minimum});
  }
  Argument b = second_operand(name, is_comparison(op) ? own : working(own), true);
  const DType dtype = b.name < 0 ? own : promoted(own, b.array.dtype);
  Argument a = tensor(name);
  if (dice_.percent(40)) std::swap(a, b);

  const std::string text = fmt::format("{} {} {}", a.text, name_of(op), b.text);
  const auto expression = [=](Variables& v) { return detail::binary(op, a.in(v), b.in(v)); };
  if (!divides_by_zero(op, b.array))
    return program_.compute(text, expression, model::binary(op, dtype, a.array, b.array));
  program_.refuse(text, expression);
  return name;
}

int Author::select(int name) {
  Argument b = second_operand(name, plain(program_[name].dtype), false);
  const int condition = partner(name, Bool, false);
  Argument a = tensor(name);
  if (dice_.percent(50)) std::swap(a, b);
  return program_.compute(
      fmt::format("where t{}, {}, {}", condition, a.text, b.text),
      [=](Variables& v) { return detail::where(v[condition], a.in(v), b.in(v)); },
      model::where(program_[condition], a.array, b.array));
}

int Author::reduce(int name) {
  using enum ReduceOp;
  constexpr const char* names[] = {"sum", "mean", "prod", "max", "min", "any", "all", "argmax", "argmin"};
  const Array& x = program_[name];
  if (x.shape.empty()) return name;
  const ReduceOp reduction =
      dice_.one_of({sum, sum, sum, x.kind() == Float ? mean : prod, max, min, any, all, argmax, argmin});
  const bool whole = dice_.percent(20);
  const int chosen = dice_.below(x.shape.rank());
  Axes axes;
  for (int axis = 0; axis < x.shape.rank(); ++axis) {
    if (whole || axis == chosen || (reduction != argmax && reduction != argmin && dice_.percent(25)))
      axes.push_back(axis);
  }
  const bool keep = dice_.percent(50);
  return program_.compute(
      fmt::format("{} t{} over {}", names[static_cast<int>(reduction)], name, to_string(axes)),
      [=](Variables& v) { return detail::reduce(reduction, v[name], whole ? nullptr : &axes, keep); },
      model::reduce(reduction, x, axes, keep));
}

int Author::multiply(int name) {
  if (program_[name].shape.empty()) return name;
  const int a = program_[name].kind() == Float ? name : cast(name, DType::f32);
  const std::int64_t inner = program_[a].shape.back();
  const std::int64_t rows = program_[a].size() / inner;
  // The result stays near the program's size, and the model's work within a few dozen passes over that.
  const std::int64_t most =
      std::max<std::int64_t>(1, std::min({2 * size_ / rows, 2 * size_ / inner, 70 * size_ / (rows * inner)}));
  const std::int64_t columns = inner <= most && dice_.percent(30) ? inner : dice_.between((most + 2) / 3, most);
  const DType dtype = dice_.percent(85) ? plain(program_[a].dtype) : dice_.dtype(Float);
  const int b = dice_.percent(50) ? fresh(dtype, {inner, columns}) : permute(fresh(dtype, {columns, inner}), {1, 0});
  return program_.compute(
      fmt::format("matmul t{}, t{}", a, b), [=](Variables& v) { return detail::matmul(v[a], v[b]); },
      model::matmul(program_[a], program_[b]));
}

}  // namespace kiln::test::model
