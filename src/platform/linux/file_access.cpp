#include "platform/linux/file_access.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <optional>
#include <string_view>
#include <vector>

#include "kiln/error.h"
#include "platform/linux/descriptor.h"

namespace kiln::detail {
namespace {

constexpr const char* acl_attribute = "system.posix_acl_access";

/// The entries of a POSIX ACL. Permissions without one are the three entries for the owner, the group and the others.
using AccessList = std::vector<posix_acl_xattr_entry>;

bool is_absent_or_forbidden(int code) { return code == ENODATA || code == ENOTSUP || code == EPERM || code == EACCES; }

[[noreturn]] void fail_to_keep(const char* attribute) {
  throw FileError(fmt::format("cannot keep its attribute \"{}\": {}", attribute, last_system_error().message()));
}

std::optional<std::string> attribute_of(const std::string& path, const char* name) {
  std::string value(XATTR_SIZE_MAX, '\0');
  const ssize_t size = ::getxattr(path.c_str(), name, value.data(), value.size());
  if (size >= 0) return value.substr(0, static_cast<std::size_t>(size));
  if (!is_absent_or_forbidden(errno)) fail_to_keep(name);
  return std::nullopt;
}

/// Copies either the attributes in which file systems such as NFS keep their own kinds of ACL, or all the others.
void copy_attributes(int descriptor, const std::string& path, bool of_system) {
  std::string names(XATTR_LIST_MAX, '\0');
  const ssize_t size = ::listxattr(path.c_str(), names.data(), names.size());
  for (const char* name = names.data(); name - names.data() < size; name += std::strlen(name) + 1) {
    const std::string_view key = name;
    // These vouch for the old contents, and a write in place would not keep them either.
    if (key == "security.capability" || key == "security.ima" || key == "security.evm") continue;
    if (key == acl_attribute || key.starts_with("system.") != of_system) continue;
    const std::optional<std::string> value = attribute_of(path, name);
    if (value && ::fsetxattr(descriptor, name, value->data(), value->size(), 0) != 0 &&
        !is_absent_or_forbidden(errno)) {
      fail_to_keep(name);
    }
  }
}

AccessList access_list_of(const std::string& path, mode_t mode) {
  constexpr std::size_t header = sizeof(posix_acl_xattr_header);
  if (const std::optional<std::string> acl = attribute_of(path, acl_attribute); acl && acl->size() > header) {
    AccessList list((acl->size() - header) / sizeof(posix_acl_xattr_entry));
    std::memcpy(list.data(), acl->data() + header, list.size() * sizeof(posix_acl_xattr_entry));
    return list;
  }
  const auto bits = [&](unsigned shift) { return static_cast<std::uint16_t>(mode >> shift & 7U); };
  return {{ACL_USER_OBJ, bits(6), 0}, {ACL_GROUP_OBJ, bits(3), 0}, {ACL_OTHER, bits(0), 0}};
}

/// The rights that all the entries with one of `tags` have.
std::uint16_t common_rights(const AccessList& list, int tags) {
  std::uint16_t rights = ACL_READ | ACL_WRITE | ACL_EXECUTE;
  for (const posix_acl_xattr_entry& entry : list) {
    if ((entry.e_tag & tags) != 0) rights &= entry.e_perm;
  }
  return rights;
}

void limit_rights(AccessList& list, int tags, std::uint16_t most) {
  for (posix_acl_xattr_entry& entry : list) {
    if ((entry.e_tag & tags) != 0) entry.e_perm &= most;
  }
}

/// The old group's members now count as others, and the new group's were others or in any of the groups.
void narrow_for_another_group(AccessList& list) {
  limit_rights(list, ACL_OTHER, common_rights(list, ACL_GROUP_OBJ | ACL_MASK));
  limit_rights(list, ACL_GROUP_OBJ, common_rights(list, ACL_GROUP | ACL_OTHER));
}

/// The old owner now falls under some other entry, and this user gets the rights that they had to the old file.
void narrow_for_another_owner(AccessList& list, const std::string& path) {
  limit_rights(list, ACL_GROUP_OBJ | ACL_MASK | ACL_OTHER, common_rights(list, ACL_USER_OBJ));
  const auto own = [&](int right) { return ::faccessat(AT_FDCWD, path.c_str(), right, AT_EACCESS) == 0 ? right : 0; };
  static_assert(R_OK == ACL_READ && W_OK == ACL_WRITE && X_OK == ACL_EXECUTE);
  list.front().e_perm = static_cast<std::uint16_t>(own(R_OK) | own(W_OK) | own(X_OK));
}

void set_access_list(int descriptor, const AccessList& list) {
  if (list.size() > 3) {
    const posix_acl_xattr_header header = {POSIX_ACL_XATTR_VERSION};
    std::string acl(reinterpret_cast<const char*>(&header), sizeof(header));
    acl.append(reinterpret_cast<const char*>(list.data()), list.size() * sizeof(posix_acl_xattr_entry));
    if (::fsetxattr(descriptor, acl_attribute, acl.data(), acl.size(), 0) != 0) fail_to_keep(acl_attribute);
    return;
  }
  // The folder's default ACL may have given the new file entries that the old one lacks.
  if (::fremovexattr(descriptor, acl_attribute) != 0 && ::fgetxattr(descriptor, acl_attribute, nullptr, 0) > 0) {
    throw FileError("cannot remove the ACL that its folder gives to new files");
  }
  // This fails on file systems that have no permissions.
  ::fchmod(descriptor, static_cast<mode_t>(common_rights(list, ACL_USER_OBJ) << 6 |
                                           common_rights(list, ACL_GROUP_OBJ) << 3 | common_rights(list, ACL_OTHER)));
}

}  // namespace

void inherit_access(const File& file, const std::string& path, const FileOwnership& old) {
  const int descriptor = descriptor_of(file);
  // Setting attributes takes the right to write, which the umask may have withheld.
  ::fchmod(descriptor, S_IRUSR | S_IWUSR);
  copy_attributes(descriptor, path, /*of_system=*/false);

  struct stat fresh = {};
  ::fstat(descriptor, &fresh);
  const bool same_group = fresh.st_gid == old.group || ::fchown(descriptor, static_cast<uid_t>(-1), old.group) == 0;
  const bool same_owner = fresh.st_uid == old.user || ::fchown(descriptor, old.user, static_cast<gid_t>(-1)) == 0;
  AccessList list = access_list_of(path, old.mode);
  if (!same_group) narrow_for_another_group(list);
  if (!same_owner) narrow_for_another_owner(list, path);
  set_access_list(descriptor, list);
  // Such an ACL may give rights to "the owner" and "the group", and Kiln cannot narrow it.
  if (same_group && same_owner) copy_attributes(descriptor, path, /*of_system=*/true);
}

}  // namespace kiln::detail
