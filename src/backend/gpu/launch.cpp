// Turning a launch's arguments into the text of its kernel, and starting that kernel.
#include "backend/gpu/launch.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "backend/gpu/dialect.h"
#include "core/fail.h"

namespace kiln::detail::gpu {
namespace {

/// OpenCL promises room for only this many arguments of eight bytes.
constexpr std::size_t most_arguments = 128;

std::int64_t power_of_two_from(std::int64_t value) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}

}  // namespace

Team Team::to_reduce(std::int64_t length, std::int64_t stride, std::int64_t least) {
  // Adjacent tasks take up to a warp's threads, so that its loads coalesce.
  const std::int64_t adjacent_tasks = power_of_two_from(std::min<std::int64_t>(stride, 32));
  return {power_of_two_from(std::min(ceil_div(length, least), group_size / adjacent_tasks)), stride > 1};
}

Launch::Launch(GpuBackend& backend, ProgramKey key) : backend_(backend), key_(std::move(key)) {
  if (const auto entry = backend.kernels().by_program().find(*key_)) kernel_ = entry->compiled;
}

std::size_t Launch::add_word(std::int64_t value) {
  words_.push_back(static_cast<std::uint64_t>(value));
  return words_.size() - 1;
}

Launch& Launch::pointer(std::string_view type, std::string_view identifier, const void* address) {
  const auto [buffer, offset] = backend_.driver().buffer_of(static_cast<const std::byte*>(address));
  // Pointers into one buffer share an argument only once arguments grow scarce. The text then depends on which buffers
  // are the same, which no key says, so the kernel is not cached by its key.
  const bool shares = buffers_.size() >= most_arguments / 2;
  if (shares) key_.reset();
  auto argument = shares ? std::ranges::find(buffers_, buffer) : buffers_.end();
  if (argument == buffers_.end()) argument = buffers_.insert(argument, buffer);
  declare("GLOBAL {0}* const {1} = (GLOBAL {0}*)(p{2} + w{3});\n", type, identifier, argument - buffers_.begin(),
          add_word(offset));
  return *this;
}

Launch& Launch::integer(std::string_view identifier, std::int64_t value) {
  declare("const i64 {} = w{};\n", identifier, add_word(value));
  return *this;
}

Launch& Launch::element(DType dtype, std::string_view identifier, const Bits& value) {
  std::int64_t word = 0;
  std::memcpy(&word, value.bytes, static_cast<std::size_t>(element_size(dtype)));
  if (dtype == DType::f32 || dtype == DType::f64) {
    declare("const {0} {1} = {0}_of_bits(w{2});\n", type_name(dtype), identifier, add_word(word));
  } else {
    declare("const {0} {1} = ({0})w{2};\n", type_name(dtype), identifier, add_word(word));
  }
  return *this;
}

std::string Launch::kernel_text(std::string_view body, bool spills) const {
  std::string text = header_;
  const auto out = std::back_inserter(text);
  fmt::format_to(out, "KERNEL void {}(GLOBAL u8* p0", kernel_name);
  for (std::size_t i = 1; i < buffers_.size(); ++i) fmt::format_to(out, ", GLOBAL u8* p{}", i);
  for (std::size_t i = 0; i < words_.size() && !spills; ++i) fmt::format_to(out, ", i64 w{}", i);
  text += ") {\n";
  for (std::size_t i = 0; i < words_.size() && spills; ++i) {
    fmt::format_to(out, "const i64 w{0} = ((GLOBAL i64*)p{1})[{0}];\n", i, buffers_.size() - 1);
  }
  text.append(declarations_).append(body).append("}\n");
  return text;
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
    buffers_.push_back(backend_.driver().buffer_of(spilled.data()).buffer);
  }

  if (needs_text()) {
    kernel_ = backend_.kernels().find(kernel_text(body, spills));
    if (key_) backend_.kernels().by_program().insert(*key_, kernel_);
  }

  if (!spills) buffers_.insert(buffers_.end(), words_.begin(), words_.end());
  backend_.driver().launch(kernel_, groups, buffers_);
  if (is_synchronous()) backend_.driver().synchronize();
}

void Launch::run(std::int64_t tasks, Team team, std::string_view body) {
  integer("tasks", tasks)
      .integer("team", team.size)
      .integer("spaced", team.spaced ? 1 : 0)
      .run(tasks * team.size, body);
}

}  // namespace kiln::detail::gpu
