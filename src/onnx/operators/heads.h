// What the operators of attention share. Their operands are [batch, heads, length, size].
#pragma once

#include <cstdint>

#include "kiln/attention.h"

namespace kiln::onnx {

/// Splits the last axis of [batch, length, heads * size]. A tensor of rank 4 has been split already.
AnyTensor split_heads(const AnyTensor& x, std::int64_t heads);

/// Gives [batch, length, heads * size].
AnyTensor join_heads(const AnyTensor& x);

/// Repeats each head, so that there are `heads` of them.
AnyTensor repeat_heads(const AnyTensor& x, std::int64_t heads);

/// The keys or values of the past, if there are any, and then the new ones.
AnyTensor after_past(const AnyTensor& past, const AnyTensor& x);

/// Hides the keys where `visible` is false, besides those that the options hide.
void hide_keys(AttentionOptions& options, const AnyTensor& visible);

/// How many keys a query sees before and after its own position. A negative number means all.
struct KeyBand {
  std::int64_t before = -1;
  std::int64_t after = -1;
};

/// Hides the keys outside the band, where the first query stands at the key `offset`. That is a number, or a tensor
/// with one for each item of the batch.
void hide_outside(AttentionOptions& options, KeyBand band, const AnyTensor& queries, const AnyTensor& keys,
                  std::int64_t offset);
void hide_outside(AttentionOptions& options, KeyBand band, const AnyTensor& queries, const AnyTensor& keys,
                  const AnyTensor& offset);

/// Whether each of the keys is among the first `lengths` of its item, as [batch, 1, 1, keys].
AnyTensor keys_within(const AnyTensor& lengths, const AnyTensor& keys);

/// Turns the first pairs of each row by the angles whose cosines and sines are given as [batch, length, pairs].
AnyTensor rotate_heads(const AnyTensor& x, const AnyTensor& cosines, const AnyTensor& sines, bool is_interleaved);

}  // namespace kiln::onnx
