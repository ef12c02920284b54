// The unpickler and the walk over a checkpoint. An input is a checkpoint in the old format, or the data.pkl of a new
// one: inside its archive, hardly a mutation would pass the checksum.
#include <algorithm>

#include "file_checks.h"
#include "io/pytorch/checkpoint.h"
#include "io/pytorch/checkpoint_names.h"
#include "io/pytorch/checkpoint_tensors.h"

namespace kiln::detail::io {
namespace {

class MadeUpBytes final : public Medium {
 public:
  void read(std::uint64_t offset, std::span<std::byte> destination) const override {
    std::ranges::fill(destination, static_cast<std::byte>(offset % 3));
  }
};

Contents read_pickle(const Source& source) {
  if (is_legacy_checkpoint(source)) return read_legacy_checkpoint(source);
  ByteReader reader(source);
  const pickle::Pickle saved(reader);
  TorchStorages storages = declared_storages(saved);
  storages.order = source.size() % 2 == 0 ? std::endian::little : std::endian::big;
  for (const auto& [key, storage] : storages.by_key) {
    const std::uint64_t size = storage->size();
    if (size > 1 << 16) {
      storage->refuse(FileError("the storage is too large to make up"));
    } else {
      storage->read_from(source.with_medium(std::make_shared<MadeUpBytes>(), size), /*compressed=*/size % 3 == 0);
    }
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
