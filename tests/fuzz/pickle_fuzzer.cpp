// The unpickler and the walk over a checkpoint. An input is a checkpoint in the old format, or the data.pkl of a new
// one: inside its archive, hardly a mutation would pass the checksum.
#include <vector>

#include "file_checks.h"
#include "io/checkpoint.h"
#include "io/errors.h"
#include "io/python_values.h"

namespace kiln::detail::io {
namespace {

Contents read_pickle(const Source& source) {
  if (is_legacy_checkpoint(source.bytes())) return read_checkpoint(source);
  ByteReader reader(source);
  const pickle::Pickle saved(reader,
                             [](std::string_view name) { return is_torch_global(name) || is_value_global(name); });
  TorchStorages storages = declared_storages(saved);
  storages.order = source.size() % 2 == 0 ? std::endian::little : std::endian::big;
  for (const auto& [key, storage] : storages.by_key) {
    storage->read_with([size = storage->size()] {
      if (size > 1 << 16) fail_load("memory", "the storage is too large to make up");
      return Source::copy_of(std::vector<std::byte>(size, static_cast<std::byte>(size % 3)));
    });
  }
  return flattened(source, saved, storages);
}

}  // namespace
}  // namespace kiln::detail::io

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  kiln::fuzz::exercise(kiln::detail::io::read_pickle, data, size);
  return 0;
}
