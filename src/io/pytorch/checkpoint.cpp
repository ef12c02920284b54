#include "io/pytorch/checkpoint.h"

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "io/common/errors.h"
#include "io/common/limits.h"
#include "io/pytorch/checkpoint_names.h"
#include "io/pytorch/checkpoint_tensors.h"
#include "io/pytorch/pickle.h"
#include "io/pytorch/storage.h"

namespace kiln::detail::io {
namespace {

/// The top folder with its slash, which is named after the file as it was first saved.
std::optional<std::string> checkpoint_folder(const ZipReader& archive) {
  for (const ZipMember& member : archive.members()) {
    const std::size_t length = member.name.find('/') + 1;
    if (std::string_view(member.name).substr(length) == "data.pkl") return member.name.substr(0, length);
  }
  return std::nullopt;
}

class CheckpointRecords {
 public:
  explicit CheckpointRecords(const std::shared_ptr<const ZipReader>& archive) : archive_(archive) {
    const std::optional<std::string> folder = checkpoint_folder(*archive);
    if (!folder) fail_load(path(), "the zip archive lacks a checkpoint's data.pkl");
    for (const ZipMember& member : archive->members()) {
      if (member.name.starts_with(*folder) &&
          !records_.emplace(std::string_view(member.name).substr(folder->size()), &member).second) {
        fail_load(path(), "member {} occurs twice", in_quotes(member.name));
      }
    }
  }

  /// Null if there is none.
  const ZipMember* find(std::string_view name) const {
    const auto found = records_.find(name);
    return found == records_.end() ? nullptr : found->second;
  }

  /// torch.save can be told to write no checksums.
  Source read(const ZipMember& member) const { return member_source(archive_, member, /*zero_means_unchecked=*/true); }

  Source pickle() const {
    const ZipMember& member = *find("data.pkl");
    if (member.size > max_header_bytes) {
      fail_load(path(), "its pickle of {} bytes is past the limit of {}", member.size, max_header_bytes);
    }
    return read(member).in_memory();
  }

  /// Tells a storage where its bytes are.
  void connect(std::string_view key, TorchStorage& storage) const {
    const ZipMember* member = find(fmt::format("data/{}", key));
    if (member == nullptr) fail_load(path(), "storage {} is missing", in_quotes(key));
    if (member->size != storage.size()) {
      fail_load(path(), "storage {} has {} bytes, but the pickle gives it {}", in_quotes(key), member->size,
                storage.size());
    }
    storage.read_from(read(*member), member->is_compressed);
  }

  std::endian byte_order() const {
    const ZipMember* member = find("byteorder");
    if (member == nullptr) return std::endian::little;
    const Source record = archive_->read_start(*member, 16);
    const std::string_view order = as_text(record.bytes());
    if (order != "little" && order != "big") fail_load(path(), "its byte order {} is unknown", in_quotes(order));
    return order == "big" ? std::endian::big : std::endian::little;
  }

 private:
  const std::string& path() const { return archive_->source().path(); }

  std::shared_ptr<const ZipReader> archive_;
  std::map<std::string_view, const ZipMember*> records_;
};

}  // namespace

// After the magic number, the version and a description of the system come the object, the keys of its storages, and
// for each of those a count of elements and the elements. They are little-endian whatever the system.
Contents read_legacy_checkpoint(const Source& source) {
  ByteReader reader(source);
  for (int part = 0; part < 3; ++part) const pickle::Pickle preamble(reader);
  const pickle::Pickle saved(reader);
  const pickle::Pickle keys(reader);

  const TorchStorages storages = declared_storages(saved);
  std::uint64_t position = reader.position();
  for (const pickle::Object* key : keys.root().items) {
    const auto found = storages.by_key.find(key->text);
    if (found == storages.by_key.end() || found->second->readable()) {
      fail_load(source.path(), "storage {} is listed twice or belongs to nothing", in_quotes(key->text));
    }
    TorchStorage& storage = *found->second;
    const std::string what = "storage " + in_quotes(key->text);
    const auto count = ByteReader(source.part(position, 8, what)).number<std::uint64_t>(what);
    if (count == 0 ? storage.size() != 0 : storage.size() % count != 0) {
      fail_load(source.path(), "{} has {} elements, but the pickle gives it {} bytes", what, count, storage.size());
    }
    storage.read_from(source.part(position + 8, storage.size(), what), /*compressed=*/false);
    position += 8 + storage.size();
  }
  for (const auto& [key, storage] : storages.by_key) {
    if (!storage->readable()) fail_load(source.path(), "storage {} is missing", in_quotes(key));
  }
  return flattened(source, saved, storages);
}

bool is_legacy_checkpoint(const Source& source) {
  // The pickle of a magic number, which from protocol 4 on is within a frame.
  constexpr std::string_view magic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  const std::string start = source.start(11 + magic.size());
  return start.starts_with('\x80') && (start.find(magic) == 2 || start.find(magic) == 11);
}

bool holds_checkpoint(const ZipReader& archive) { return checkpoint_folder(archive).has_value(); }

Contents read_zip_checkpoint(const std::shared_ptr<const ZipReader>& archive) {
  const Source& source = archive->source();
  const CheckpointRecords records(archive);
  if (records.find("constants.pkl") != nullptr) {
    fail_load(source.path(),
              "it is a TorchScript archive, which holds a program; save a state dict, as in "
              "torch.save(torch.jit.load(path).state_dict(), new_path)");
  }
  ByteReader reader(records.pickle());
  const pickle::Pickle saved(reader);

  TorchStorages storages = declared_storages(saved);
  storages.order = records.byte_order();
  for (const auto& [key, storage] : storages.by_key) {
    try {
      records.connect(key, *storage);
    } catch (const FileError& error) {
      storage->refuse(error);
    }
  }
  return flattened(source, saved, storages);
}

}  // namespace kiln::detail::io
