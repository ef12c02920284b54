// The numbers that go into a job and come out of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "job.h"

namespace bench {

/// They start on a cache line, as a tensor's do.
using Floats = std::shared_ptr<float[]>;

Floats allocate_floats(std::int64_t count);

/// The values of a job's operand as they are stored, before they are converted to its type.
Floats values_of(const Job& job, std::size_t operand);

/// The same for equal values.
std::string fingerprint_of(std::vector<float> values);

/// Less their mean, which has no bearing on the probabilities and would hide a difference in the rest.
std::vector<float> centered_logits(std::span<const float> logits);

}  // namespace bench
