#include "quantizer.h"

#include <fmt/format.h>

#include <cmath>
#include <ostream>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/error.h"
#include "kiln/quantization.h"
#include "kiln/reduction.h"
#include "text.h"

namespace kiln::command {

Quantizer::Attempt Quantizer::attempt(const AnyTensor& x, bool llama_needs_floats) const {
  if (x.dtype() == DType::qfloat) return {x, "already " + to_string(scheme_of(x))};
  if (x.kind() != Float) return {x, "not floats"};
  // Biases and norms are a tiny part of a model, and the part that rounding hurts most.
  if (x.rank() < 2) return {x, "fewer than two axes"};
  if (llama_needs_floats) return {x, "llama.cpp needs floats"};
  if (x.size() == 0) return {x, "empty"};
  const Tensor<dynamic> values = x.as<dynamic>();
  try {
    return {quantize(values, scheme_)};
  } catch (const ShapeError&) {
    return {x, fmt::format("rows are not a multiple of {}", scheme_.block_size().value_or(1))};
  } catch (const IndexError&) {
    return {x, fmt::format("no axis {}", scheme_.channel_axis().value_or(0))};
  } catch (const ValueError&) {
    return {x, all(is_finite(values)).item<bool>() ? "values too large" : "NaN or infinity"};
  }
}

void Quantizer::record(const std::string& name, const AnyTensor& before, const Attempt& after) {
  const auto old_bytes = static_cast<std::uint64_t>(before.byte_size());
  const auto new_bytes = static_cast<std::uint64_t>(after.tensor.byte_size());
  bytes_before_ += old_bytes;
  bytes_after_ += new_bytes;
  Row& row =
      rows_.emplace_back(Row{escaped(name), to_string(before.shape()), byte_text(old_bytes), byte_text(new_bytes)});
  if (!after.left_alone.empty()) {
    row.insert(row.end(), {"-", "-", after.left_alone});
    return;
  }
  ++quantized_;
  // Each use converts anew, so that nothing is kept in f64.
  const Tensor<dynamic> restored = dequantize(after.tensor.as<dynamic>());
  const auto exact = [&] { return before.to(DType::f64).as<dynamic>(); };
  const auto energy = sum(square(exact())).item<double>();
  const auto lost = sum(square(restored - exact())).item<double>();
  row.push_back(fmt::format("{:.2f}%", energy > 0 ? 100 * std::sqrt(lost / energy) : 0));
  row.push_back(fmt::format("{:.3g}", max(abs(restored - exact())).item<double>()));
}

void Quantizer::write_report(std::ostream& out) const {
  write_table(out, "<<>>>><", rows_);
  out << fmt::format("\n{} of {} quantized to {}: {} became {}\n", grouped(quantized_),
                     counted(rows_.size() - 1, "tensor"), to_string(scheme_), byte_text(bytes_before_),
                     byte_text(bytes_after_));
}

}  // namespace kiln::command
