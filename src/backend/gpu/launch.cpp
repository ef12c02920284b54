#include "backend/gpu/launch.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "backend/gpu/dialect.h"
#include "core/fail.h"

namespace kiln::detail::gpu {
namespace {

/// Of eight bytes each, which is the least that OpenCL promises.
constexpr std::size_t most_arguments = 128;

std::int64_t power_of_two_from(std::int64_t value) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}

}  // namespace

Team Team::to_reduce(std::int64_t length, std::int64_t stride, std::int64_t least) {
  // Tasks that lie side by side take up to a warp's threads, so that its loads coalesce.
  const std::int64_t abreast = power_of_two_from(std::min<std::int64_t>(stride, 32));
  return {power_of_two_from(std::min(ceil_div(length, least), group_size / abreast)), stride > 1};
}

std::size_t Launch::add_word(std::int64_t value) {
  words_.push_back(static_cast<std::uint64_t>(value));
  return words_.size() - 1;
}

Launch& Launch::pointer(std::string_view type, std::string_view name, const void* address) {
  const auto [buffer, offset] = backend_.driver().locate(static_cast<const std::byte*>(address));
  // Sharing an argument makes the text depend on which operands are the same, so it waits until they grow scarce.
  auto place = buffers_.size() < most_arguments / 2 ? buffers_.end() : std::ranges::find(buffers_, buffer);
  if (place == buffers_.end()) place = buffers_.insert(place, buffer);
  fmt::format_to(std::back_inserter(declarations_), "GLOBAL {0}* const {1} = (GLOBAL {0}*)(p{2} + w{3});\n", type, name,
                 place - buffers_.begin(), add_word(offset));
  return *this;
}

Launch& Launch::integer(std::string_view name, std::int64_t value) {
  fmt::format_to(std::back_inserter(declarations_), "const i64 {} = w{};\n", name, add_word(value));
  return *this;
}

Launch& Launch::element(DType dtype, std::string_view name, const Bits& value) {
  std::int64_t word = 0;
  std::memcpy(&word, value.bytes, static_cast<std::size_t>(element_size(dtype)));
  const char* type = type_name(dtype);
  const auto format = dtype == DType::f32 || dtype == DType::f64 ? "const {0} {1} = {0}_of_bits(w{2});\n"
                                                                 : "const {0} {1} = ({0})w{2};\n";
  fmt::format_to(std::back_inserter(declarations_), fmt::runtime(format), type, name, add_word(word));
  return *this;
}

void Launch::run(std::int64_t threads, std::string_view body) {
  const std::int64_t groups = ceil_div(threads, group_size);
  if (groups > std::numeric_limits<std::int32_t>::max())
    fail<DeviceError>("{} threads are too many for a GPU", threads);

  // Words that do not fit among the arguments go through memory.
  const bool spills = buffers_.size() + words_.size() > most_arguments;
  const std::int64_t spilled_bytes = std::ssize(words_) * std::int64_t{sizeof(std::uint64_t)};
  const Memory spilled = spills ? backend_.allocate(spilled_bytes) : Memory();
  if (spills) {
    backend_.upload(reinterpret_cast<const std::byte*>(words_.data()), spilled_bytes, spilled.data());
    buffers_.push_back(backend_.driver().locate(spilled.data()).buffer);
  }

  std::string& text = header_;
  const auto out = std::back_inserter(text);
  fmt::format_to(out, "KERNEL void {}(GLOBAL u8* p0", kernel_name);
  for (std::size_t i = 1; i < buffers_.size(); ++i) fmt::format_to(out, ", GLOBAL u8* p{}", i);
  for (std::size_t i = 0; i < words_.size() && !spills; ++i) fmt::format_to(out, ", i64 w{}", i);
  text += ") {\n";
  for (std::size_t i = 0; i < words_.size() && spills; ++i) {
    fmt::format_to(out, "const i64 w{0} = ((GLOBAL i64*)p{1})[{0}];\n", i, buffers_.size() - 1);
  }
  text.append(declarations_).append(body).append("}\n");

  if (!spills) buffers_.insert(buffers_.end(), words_.begin(), words_.end());
  backend_.driver().launch(backend_.kernels().find(text), groups, buffers_);
  if (is_synchronous()) backend_.driver().synchronize();
}

void Launch::run(std::int64_t tasks, Team team, std::string_view body) {
  integer("tasks", tasks)
      .integer("team", team.size)
      .integer("spaced", team.spaced ? 1 : 0)
      .run(tasks * team.size, body);
}

}  // namespace kiln::detail::gpu
