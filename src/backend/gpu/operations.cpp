// The text of each element-wise operation and cast.
#include "backend/gpu/operations.h"

#include <fmt/format.h>

#include "backend/gpu/dialect.h"
#include "backend/op_info.h"
#include "core/dtype/dtype.h"

namespace kiln::detail::gpu {
namespace {

// In these forms {0} to {2} are the operands, {3} is their type, and {4} the unsigned type in which integers wrap.

// Each function gives an empty form for an operation that it does not have.

/// The forms that are the same for every dtype.
constexpr std::string_view common_form(Op op) {
  switch (op) {
    case Op::sign:
      return "({0} > 0) - ({0} < 0)";
    case Op::relu:
      return "{0} < 0 ? ({3})0 : {0}";
    case Op::maximum:
      return "LARGER({0}, {1})";
    case Op::minimum:
      return "SMALLER({0}, {1})";
    case Op::equal:
      return "{0} == {1}";
    case Op::not_equal:
      return "{0} != {1}";
    case Op::lower:
      return "{0} < {1}";
    case Op::lower_equal:
      return "{0} <= {1}";
    case Op::greater:
      return "{0} > {1}";
    case Op::greater_equal:
      return "{0} >= {1}";
    case Op::where:
      return "{0} ? {1} : {2}";
    default:
      return {};
  }
}

constexpr std::string_view float_form(Op op) {
  // clang-format off
  switch (op) {
    case Op::negate: return "-{0}";
    case Op::abs: return "fabs({0})";
    case Op::square: return "{0} * {0}";
    case Op::sqrt: return "sqrt({0})";
    case Op::exp: return "exp({0})";
    case Op::log: return "log({0})";
    case Op::tanh: return "fabs({0}) > 20 ? copysign(({3})1, {0}) : tanh({0})";  // PoCL's never reaches 1
    case Op::expm1: return "expm1({0})";
    case Op::log1p: return "log1p({0})";
    case Op::log2: return "log2({0})";
    case Op::log10: return "log10({0})";
    case Op::erf: return "erf({0})";
    case Op::erfc: return "erfc({0})";
    case Op::sigmoid: return "sigmoid_{3}({0})";
    case Op::gelu: return "gelu_{3}({0})";
    case Op::gelu_slope: return "gelu_slope_{3}({0})";
    case Op::tanh_gelu: return "tanh_gelu_{3}({0})";
    case Op::sin: return "sin({0})";
    case Op::cos: return "cos({0})";
    case Op::tan: return "tan({0})";
    case Op::asin: return "asin({0})";
    case Op::acos: return "acos({0})";
    case Op::atan: return "atan({0})";
    case Op::sinh: return "sinh({0})";
    case Op::cosh: return "cosh({0})";
    case Op::asinh: return "asinh({0})";
    case Op::acosh: return "acosh({0})";
    case Op::atanh: return "atanh({0})";
    case Op::floor: return "floor({0})";
    case Op::ceil: return "ceil({0})";
    case Op::round: return "rint({0})";
    case Op::trunc: return "trunc({0})";
    case Op::add: return "{0} + {1}";
    case Op::subtract: return "{0} - {1}";
    case Op::multiply: return "{0} * {1}";
    case Op::divide: return "{0} / {1}";
    case Op::remainder: return "remainder_{3}({0}, {1})";
    case Op::pow: return "pow({0}, {1})";
    case Op::fmod: return "fmod({0}, {1})";
    case Op::atan2: return "atan2({0}, {1})";
    case Op::hypot: return "hypot({0}, {1})";
    default: return {};
  }
  // clang-format on
}

// A divisor has been checked not to be zero. Dividing the lowest value by -1 would trap.
constexpr std::string_view integer_form(Op op, DType dtype) {
  const bool is_signed = !is_unsigned(dtype);
  switch (op) {
    case Op::negate:
      return "0 - ({4}){0}";
    case Op::abs:
      return "{0} < 0 ? 0 - ({4}){0} : ({4}){0}";
    case Op::square:
      return "({4}){0} * ({4}){0}";
    case Op::bit_not:
      return dtype == DType::boolean ? "{0} ^ 1" : "~{0}";
    case Op::add:
      return "({4}){0} + ({4}){1}";
    case Op::subtract:
      return "({4}){0} - ({4}){1}";
    case Op::multiply:
      return "({4}){0} * ({4}){1}";
    case Op::divide:
      return is_signed ? "{1} == -1 ? 0 - ({4}){0} : ({4})({0} / {1} - ({0} % {1} != 0 && ({0} < 0) != ({1} < 0)))"
                       : "{0} / {1}";
    case Op::remainder:
      return is_signed ? "{1} == -1 ? 0 : {0} % {1} + ({0} % {1} != 0 && ({0} < 0) != ({1} < 0) ? {1} : 0)"
                       : "{0} % {1}";
    case Op::fmod:
      return is_signed ? "{1} == -1 ? 0 : {0} % {1}" : "{0} % {1}";
    case Op::pow:
      return "{1} < 0 && {0} != 1 && {0} != -1 ? 0 : integer_power((u64){0}, (u64){1})";
    case Op::bit_and:
      return "{0} & {1}";
    case Op::bit_or:
      return "{0} | {1}";
    case Op::bit_xor:
      return "{0} ^ {1}";
    case Op::shift_left:
      return "(u64){1} < 8 * sizeof({3}) ? ({4}){0} << {1} : 0";
    case Op::shift_right:
      return "(u64){1} < 8 * sizeof({3}) ? {0} >> {1} : {0} >> (8 * sizeof({3}) - 1) >> 1";
    case Op::floor:
    case Op::ceil:
    case Op::round:
    case Op::trunc:
      return "{0}";
    default:
      return {};
  }
}

constexpr std::string_view form_of(Op op, DType dtype) {
  if (!common_form(op).empty()) return common_form(op);
  return kind_of(dtype) == Float ? float_form(op) : integer_form(op, dtype);
}

constexpr bool lacks_body(Op op, DType dtype) { return needs_body(op, kind_of(dtype)) && form_of(op, dtype).empty(); }

#define KILN_OP(op, name, ...)                                                                      \
  static_assert(!lacks_body(Op::op, DType::f32), "the GPU has no body for " name " in float_form"); \
  static_assert(!lacks_body(Op::op, DType::i64), "the GPU has no body for " name " in integer_form");
#include "kiln/detail/op_table.def"

// The bounds keep minus infinity from meeting a zero.
// clang-format off
#define KILN_FLOAT_FUNCTIONS(T, suffix)                                                                             \
  "#ifndef FUNCTIONS_" T "\n#define FUNCTIONS_" T "\n"                                                              \
  "FUNCTION " T " sigmoid_" T "(" T " x) { const " T " e = exp(-fabs(x)); return (x < 0 ? e : 1) / (1 + e); }\n"    \
  "FUNCTION " T " gelu_" T "(" T " x) {"                                                                            \
  " return (x < -40 ? -40 : x) * (erfc(x * -0.70710678118654752" suffix ") / 2); }\n"                               \
  "FUNCTION " T " gelu_slope_" T "(" T " x) {\n"                                                                    \
  "  x = x < -40 ? -40 : x > 40 ? 40 : x;\n"                                                                        \
  "  return erfc(x * -0.70710678118654752" suffix ") / 2 +"                                                         \
  " exp(x * x / -2) * x * 0.39894228040143268" suffix ";\n}\n"                                                      \
  "FUNCTION " T " tanh_gelu_" T "(" T " x) {\n"                                                                     \
  "  x = x < -40 ? -40 : x;\n"                                                                                      \
  "  return x * sigmoid_" T "(x * (1.5957691216057307" suffix " + 0.071354816272600249" suffix " * (x * x)));\n}\n" \
  "FUNCTION " T " remainder_" T "(" T " a, " T " b) {\n"                                                            \
  "  const " T " rest = fmod(a, b);\n"                                                                              \
  "  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;\n}\n#endif"
// clang-format on
constexpr std::string_view f32_functions = KILN_FLOAT_FUNCTIONS("f32", "f");
constexpr std::string_view f64_functions = KILN_FLOAT_FUNCTIONS("f64", "");
#undef KILN_FLOAT_FUNCTIONS

constexpr std::string_view integer_power_function = R"(#ifndef INTEGER_POWER
#define INTEGER_POWER
FUNCTION u64 integer_power(u64 base, u64 exponent) {
  u64 result = 1;
  for (; exponent != 0; exponent /= 2, base *= base) result *= exponent % 2 != 0 ? base : 1;
  return result;
}
#endif)";

/// Towards zero, to a signed integer of `bits`. NaN gives 0, and what is out of range the nearest end.
std::string truncation_text(std::string_view x, int bits) {
  return fmt::format(
      "({0} != {0} ? 0 : {0} >= 0x1p{1}f ? (i{2})(((u64)1 << {1}) - 1) : {0} <= -0x1p{1}f ? (i{2})((u64)1 << {1}) : "
      "(i{2}){0})",
      x, bits - 1, bits);
}

}  // namespace

std::string operation_text(Op op, DType dtype, std::string_view a, std::string_view b, std::string_view c) {
  return fmt::format(fmt::runtime(form_of(op, dtype)), a, b, c, type_name(dtype),
                     element_size(dtype) == 8 ? "u64" : "u32");
}

std::string cast_text(DType from, DType to, std::string_view x) {
  if (is_half(from)) return fmt::format("from_{}({})", to_string(from), x);
  if (is_half(to)) return fmt::format("to_{}({})", to_string(to), x);
  if (to == DType::boolean) return fmt::format("{} != 0", x);
  if (kind_of(from) != Float || kind_of(to) == Float) return std::string(x);
  if (to == DType::u64) {
    return fmt::format("{0} >= 0x1p64f ? ~(u64)0 : {0} >= 0 ? (u64){0} : (u64){1}", x, truncation_text(x, 64));
  }
  return truncation_text(x, to == DType::i64 || to == DType::u32 ? 64 : 32);
}

std::string_view functions_for(Op op, DType dtype) {
  if (kind_of(dtype) != Float) return op == Op::pow ? integer_power_function : "";
  const bool is_gelu = op == Op::gelu || op == Op::gelu_slope || op == Op::tanh_gelu;
  if (op != Op::sigmoid && !is_gelu && op != Op::remainder) return "";
  return dtype == DType::f32 ? f32_functions : f64_functions;
}

}  // namespace kiln::detail::gpu
