#include "quantizer.h"

#include <fmt/format.h>

#include <cmath>
#include <ostream>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/quantization.h"
#include "kiln/reduction.h"
#include "text.h"

namespace kiln::command {
namespace {

/// A type with blocks of 32, and with at least as many bits for each value.
Scheme fallback_of(const Scheme& scheme) {
  if (scheme == Scheme::q2_k() || scheme == Scheme::q3_k() || scheme == Scheme::iq4_xs()) return Scheme::iq4_nl();
  if (scheme == Scheme::q4_k()) return Scheme::q5_0();
  if (scheme == Scheme::q5_k()) return Scheme::q5_1();
  // No smaller type has codes for all of -x, 0 and x, which ternary weights need.
  if (scheme == Scheme::q6_k() || scheme == Scheme::tq1_0() || scheme == Scheme::tq2_0()) return Scheme::q8_0();
  return scheme;
}

bool has_whole_blocks(const Shape& shape, const Scheme& scheme) {
  return shape.back() % scheme.block_size().value_or(1) == 0;
}

}  // namespace

void check_has_encoder(const Scheme& scheme) {
  if (!can_store(FileFormat::gguf, scheme)) return;
  try {
    static_cast<void>(quantize(zeros({scheme.block_size().value()}), scheme));
  } catch (const ValueError&) {
    throw ValueError(fmt::format("Kiln reads {}, but has no encoder for it; choose a type such as q2_k, q3_k or iq4_xs",
                                 to_string(scheme)));
  }
}

Quantizer::Quantizer(const Scheme& scheme) : scheme_(scheme), fallback_(fallback_of(scheme)) {}

const Scheme& Quantizer::scheme_for(const Shape& shape) const {
  return has_whole_blocks(shape, scheme_) ? scheme_ : fallback_;
}

std::string Quantizer::objection(const LazyTensor& x, bool llama_needs_floats) const {
  if (x.scheme) return "already " + to_string(*x.scheme);
  if (kind_of(x.dtype) != Float) return "not floats";
  // Biases and norms are a tiny part of a model, and the part that rounding hurts most.
  if (x.shape.rank() < 2) return "fewer than two axes";
  if (llama_needs_floats) return "llama.cpp needs floats";
  if (element_count(x.shape) == 0) return "empty";
  const Scheme& scheme = scheme_for(x.shape);
  if (!has_whole_blocks(x.shape, scheme)) return fmt::format("rows are not a multiple of {}", *scheme.block_size());
  if (const auto axis = scheme.channel_axis(); axis && (*axis >= x.shape.rank() || *axis < -x.shape.rank())) {
    return fmt::format("no axis {}", *axis);
  }
  const Tensor<dynamic> values = x.make().as<dynamic>();
  // The scales of every scheme hold such values, so only a tensor with others is quantized twice.
  constexpr double safe_magnitude = 1000;
  if (all(abs(values) <= safe_magnitude).item<bool>()) return {};
  try {
    static_cast<void>(quantize(values, scheme));
    return {};
  } catch (const ValueError&) {
    return all(is_finite(values)).item<bool>() ? "values too large" : "NaN or infinity";
  }
}

void Quantizer::record(const std::string& name, const AnyTensor& before, const AnyTensor& after,
                       const std::string& objection) {
  const auto old_bytes = static_cast<std::uint64_t>(before.byte_size());
  const auto new_bytes = static_cast<std::uint64_t>(after.byte_size());
  bytes_before_ += old_bytes;
  bytes_after_ += new_bytes;
  const std::string scheme = objection.empty() ? to_string(scheme_of(after)) : "-";
  Row& row = rows_.emplace_back(
      Row{escaped(name), to_string(before.shape()), scheme, byte_text(old_bytes), byte_text(new_bytes)});
  if (!objection.empty()) {
    row.insert(row.end(), {"-", "-", objection});
    return;
  }
  ++quantized_;
  if (scheme_for(after.shape()) != scheme_) ++fell_back_;
  // Each use converts anew, so that nothing is kept in f64.
  const Tensor<dynamic> restored = dequantize(after.as<dynamic>());
  const auto exact = [&] { return before.to(DType::f64).as<dynamic>(); };
  const auto energy = sum(square(exact())).item<double>();
  const auto lost = sum(square(restored - exact())).item<double>();
  row.push_back(fmt::format("{:.2f}%", energy > 0 ? 100 * std::sqrt(lost / energy) : 0));
  row.push_back(fmt::format("{:.3g}", max(abs(restored - exact())).item<double>()));
}

void Quantizer::write_report(std::ostream& out) const {
  std::string schemes = " to " + to_string(scheme_);
  if (fell_back_ > 0) {
    write_table(out, "<<<>>>><", rows_);
    schemes = fmt::format(", {}{} and {} to {}", grouped(quantized_ - fell_back_), schemes, grouped(fell_back_),
                          to_string(fallback_));
  } else {
    // The column of schemes would say the same in every row.
    std::vector<Row> rows = rows_;
    for (Row& row : rows) row.erase(row.begin() + 2);
    write_table(out, "<<>>>><", rows);
  }
  out << fmt::format("\n{} of {} quantized{}: {} became {}\n", grouped(quantized_), counted(rows_.size() - 1, "tensor"),
                     schemes, byte_text(bytes_before_), byte_text(bytes_after_));
}

}  // namespace kiln::command
