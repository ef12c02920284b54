// Finding, loading and storing compiled kernels.
//
// An entry on disk is the driver's identity and the source, a checksum of the binary, and the binary. It is used only
// if all of that matches. It appears by a rename, so processes can share the folder. One that cannot be read or written
// only costs a compilation.
#include "backend/gpu/kernel_cache.h"

#include <fmt/format.h>

#include <cstdlib>
#include <fstream>
#include <optional>
#include <sstream>
#include <thread>

#include "backend/gpu/dialect.h"
#include "backend/trace.h"
#include "core/fail.h"
#include "platform/process.h"

namespace kiln::detail::gpu {
namespace {

std::string digest_of(const std::string& bytes) { return fmt::format("{:016x}", std::hash<std::string>()(bytes)); }

/// Returns the entry's binary, or an empty string if the entry is damaged or is not for `key`.
std::string read_entry(const std::filesystem::path& path, const std::string& key) {
  std::ostringstream stream;
  stream << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string contents = stream.str();
  const std::size_t digest_size = digest_of("").size();
  if (contents.size() < key.size() + digest_size || !contents.starts_with(key)) return {};
  std::string binary = contents.substr(key.size() + digest_size);
  return contents.compare(key.size(), digest_size, digest_of(binary)) == 0 ? binary : std::string();
}

void write_entry(const std::filesystem::path& path, const std::string& key, const std::string& binary) {
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  const std::filesystem::path draft =
      fmt::format("{}.{}.{}", path.string(), process_id(), std::hash<std::thread::id>()(std::this_thread::get_id()));
  if (std::ofstream(draft, std::ios::binary) << key << digest_of(binary) << binary << std::flush) {
    std::filesystem::rename(draft, path, ignored);
  }
  std::filesystem::remove(draft, ignored);
}

}  // namespace

// NOLINTBEGIN(concurrency-mt-unsafe): Kiln never sets a variable
std::filesystem::path kernel_cache_folder() {
  if (const char* folder = std::getenv("KILN_KERNEL_CACHE")) return folder;
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache != '\0') return std::filesystem::path(cache) / "kiln/kernels";
  const char* home = std::getenv("HOME");
  return home != nullptr ? std::filesystem::path(home) / ".cache/kiln/kernels" : std::filesystem::path();
}
// NOLINTEND(concurrency-mt-unsafe)

Driver::Kernel KernelCache::find(const std::string& text) {
  const std::lock_guard lock(mutex_);
  ++text_lookups_;
  if (const auto found = kernels_.find(text); found != kernels_.end()) return found->second;
  if (!driver_.has_f64() && text.find("f64") != std::string::npos) {
    fail<DeviceError>("this operation computes in f64, which {} lacks", driver_.identity());
  }
  return kernels_.emplace(text, load_or_compile(dialect_prelude() + text)).first->second;
}

Driver::Kernel KernelCache::load_or_compile(const std::string& source) {
  const std::string key = driver_.identity() + '\n' + source + '\0';
  const std::filesystem::path path = folder_ / digest_of(key);
  std::string binary = folder_.empty() ? std::string() : read_entry(path, key);
  if (Driver::Kernel kernel = binary.empty() ? nullptr : driver_.load(binary)) return kernel;
  std::optional<TraceEvent> event;
  if (is_tracing()) event.emplace(KernelDescription("compile"));
  Driver::Kernel kernel = driver_.compile(source, binary);
  ++compilations_;
  if (!folder_.empty()) write_entry(path, key, binary);
  return kernel;
}

std::vector<std::string> KernelCache::sources() {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> all;
  all.reserve(kernels_.size());
  for (const auto& [text, kernel] : kernels_) all.push_back(dialect_prelude() + text);
  return all;
}

std::int64_t KernelCache::compilations() {
  const std::lock_guard lock(mutex_);
  return compilations_;
}

std::int64_t KernelCache::text_lookups() {
  const std::lock_guard lock(mutex_);
  return text_lookups_;
}

}  // namespace kiln::detail::gpu
