// Fuzzes the reader of GGUF files. An input with several headers is a split model, whose parts follow one another.
#include <fmt/format.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "file_checks.h"
#include "io/gguf/gguf.h"
#include "io/split_gguf.h"

namespace {

namespace io = kiln::detail::io;

io::Contents read_joined_parts(const io::Source& input) {
  const std::string_view text = io::as_text(input.bytes());
  std::vector<std::size_t> starts;
  for (std::size_t at = 0; at < text.size(); at = text.find(io::gguf_magic, at + 1)) starts.push_back(at);
  const std::size_t count = starts.size();
  if (count < 2) return io::read_gguf(input);
  starts.push_back(text.size());

  const auto path_of = [&](std::size_t index) { return fmt::format("m-{:05}-of-{:05}.gguf", index + 1, count); };
  std::map<std::string, io::Source> parts;
  for (std::size_t i = 0; i < count; ++i) {
    parts.emplace(path_of(i),
                  io::Source::copy_of(input.bytes().subspan(starts[i], starts[i + 1] - starts[i]), path_of(i)));
  }
  return io::read_gguf_model(parts.at(path_of(text.size() % count)),
                             [&](const std::string& path) { return std::optional(parts.at(path)); });
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  kiln::fuzz::exercise(read_joined_parts, data, size);
  return 0;
}
