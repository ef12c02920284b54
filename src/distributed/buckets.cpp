// Small gradients are packed together, since each message has a cost. A large one is a bucket of its own.
#include "distributed/buckets.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "fusion/fusion.h"
#include "ops/kernel_operands.h"
#include "ops/transfer.h"

namespace kiln::detail {
namespace {

/// From this size on, copying a gradient into a bucket and out again costs more than its own messages do.
constexpr std::int64_t min_lone_bytes = std::int64_t{128} << 10;

}  // namespace

PoolVector<Bucket> plan_buckets(std::span<const AnyTensor> leaves, std::span<const std::int64_t> times,
                                std::int64_t bucket_bytes) {
  PoolVector<std::pair<std::int64_t, std::size_t>> schedule;
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (times[i] >= 0) schedule.emplace_back(times[i], i);
  }
  std::ranges::sort(schedule);

  PoolVector<Bucket> buckets;
  Bucket open[] = {{DType::f32}, {DType::f64}, {DType::c64}, {DType::c128}};
  const auto close = [&](Bucket& bucket) {
    if (!bucket.members.empty()) buckets.push_back(std::exchange(bucket, {bucket.dtype}));
  };
  for (const auto& [time, index] : schedule) {
    const DType dtype = arithmetic_dtype(leaves[index].dtype());
    const std::int64_t count = leaves[index].size();
    if (count * element_size(dtype) >= min_lone_bytes) {
      buckets.push_back({dtype, count, {index}});
      continue;
    }
    Bucket& bucket = *std::ranges::find(open, dtype, &Bucket::dtype);
    if ((bucket.count + count) * element_size(dtype) > bucket_bytes) close(bucket);
    bucket.count += count;
    bucket.members.push_back(index);
  }
  for (Bucket& bucket : open) close(bucket);
  return buckets;
}

AnyTensor packed(const Bucket& bucket, std::span<const AnyTensor> leaves, std::span<const AnyTensor> gradients) {
  if (gradients.size() == 1) {
    if (!gradients[0].has_value()) return {};
    // The snapshot keeps its values even if a rule of the user's still holds the gradient, and writes to it.
    return in_row_major(on_device(fusion::snapshot(gradients[0]), Device::cpu()), bucket.dtype).eval();
  }
  AnyTensor values = fusion::allocated({bucket.count}, bucket.dtype, Device::cpu());
  std::byte* next = first_element(values);
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const std::int64_t bytes = leaves[bucket.members[i]].size() * element_size(bucket.dtype);
    if (bytes == 0) continue;
    if (gradients[i].has_value()) {
      read_to_host(gradients[i], bucket.dtype, next);
    } else {
      std::memset(next, 0, static_cast<std::size_t>(bytes));
    }
    next += bytes;
  }
  return values;
}

TensorList unpacked(const Bucket& bucket, std::span<const AnyTensor> leaves, const AnyTensor& values) {
  TensorList parts;
  std::int64_t start = 0;
  for (const std::size_t member : bucket.members) {
    const AnyTensor& leaf = leaves[member];
    const AnyTensor part = values.narrow(0, start, leaf.size()).reshape(leaf.shape());
    parts.push_back(leaf.device() == Device::cpu() ? fusion::copy(part) : transferred(leaf.device(), part));
    start += leaf.size();
  }
  return parts;
}

}  // namespace kiln::detail
