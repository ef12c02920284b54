#include "onnx/operators/heads.h"

#include <limits>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/joining.h"
#include "kiln/repetition.h"
#include "onnx/operators/precision.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

AnyTensor positions_of(const AnyTensor& x) { return arange(x.dim(2), {.dtype = DType::i64, .device = x.device()}); }

}  // namespace

AnyTensor split_heads(const AnyTensor& x, std::int64_t heads) {
  if (x.rank() == 4) return x;
  if (x.rank() != 3 || heads < 1 || x.dim(2) % heads != 0)
    fail<ShapeError>("an operand is {}: it must be [batch, length, heads * size], with {} heads", x.shape(), heads);
  return x.reshape({x.dim(0), x.dim(1), heads, x.dim(2) / heads}).swap_dims(1, 2);
}

AnyTensor join_heads(const AnyTensor& x) { return x.swap_dims(1, 2).flatten(2); }

AnyTensor repeat_heads(const AnyTensor& x, std::int64_t heads) {
  if (x.dim(1) == heads) return x;
  if (x.dim(1) == 0 || heads % x.dim(1) != 0) fail<ShapeError>("{} heads cannot serve {}", x.dim(1), heads);
  return repeat(x, heads / x.dim(1), 1);
}

AnyTensor after_past(const AnyTensor& past, const AnyTensor& x) { return past.has_value() ? cat({past, x}, 2) : x; }

void hide_keys(AttentionOptions& options, const AnyTensor& visible) {
  AnyTensor& mask = options.mask;
  if (!mask.has_value()) {
    mask = visible;
  } else {
    mask = mask.kind() == Bool ? mask & visible : where(visible, mask, -std::numeric_limits<double>::infinity());
  }
}

void hide_outside(AttentionOptions& options, KeyBand band, const AnyTensor& queries, const AnyTensor& keys,
                  std::int64_t offset) {
  if (band.before < 0 && band.after < 0) return;
  // The kernel skips what its own options hide. They take the last query to stand at the last key.
  if (offset + queries.dim(2) == keys.dim(2) && (band.after == 0 || band.after == band.before)) {
    options.causal = band.after == 0;
    if (band.before >= 0 && band.before < std::numeric_limits<std::int64_t>::max()) options.window = band.before + 1;
    return;
  }
  hide_outside(options, band, queries, keys, host_vector({&offset, 1}).to(keys.device()));
}

void hide_outside(AttentionOptions& options, KeyBand band, const AnyTensor& queries, const AnyTensor& keys,
                  const AnyTensor& offset) {
  if (band.before < 0 && band.after < 0) return;
  const AnyTensor ahead = positions_of(keys) - (offset.reshape({-1, 1, 1, 1}) + positions_of(queries).unsqueeze(1));
  if (band.before >= 0) hide_keys(options, ahead >= -band.before);
  if (band.after >= 0) hide_keys(options, ahead <= band.after);
}

AnyTensor keys_within(const AnyTensor& lengths, const AnyTensor& keys) {
  return positions_of(keys) < lengths.reshape({lengths.size(), 1, 1, 1});
}

AnyTensor rotate_heads(const AnyTensor& x, const AnyTensor& cosines, const AnyTensor& sines, bool is_interleaved) {
  if (cosines.rank() != 3 || sines.shape() != cosines.shape() || cosines.dim(2) > x.dim(3) / 2) {
    fail<ShapeError>("cosines {} and sines {} for heads of size {}: they must be [batch, length, at most size / 2]",
                     cosines.shape(), sines.shape(), x.dim(3));
  }
  // With an axis for the two elements of a pair, the rotation is one pass that joins nothing.
  const std::int64_t pairs = cosines.dim(2);
  const std::int64_t axis = is_interleaved ? 4 : 3;
  const Shape shape = {x.dim(0), x.dim(1), x.dim(2), is_interleaved ? pairs : 2, is_interleaved ? 2 : pairs};
  const AnyTensor turning = x.narrow(3, 0, 2 * pairs).reshape(shape);
  const AnyTensor sine = sines.unsqueeze(1);
  const AnyTensor turned = turning * cosines.unsqueeze(1).unsqueeze(axis).expand(shape) +
                           turning.flip(axis) * stack({-sine, sine}, axis).expand(shape);
  const AnyTensor y = turned.flatten(3).to(result_dtype_for(x));
  return 2 * pairs == x.dim(3) ? y : cat({y, x.narrow(3, 2 * pairs, x.dim(3) - 2 * pairs)}, 3);
}

}  // namespace kiln::onnx
