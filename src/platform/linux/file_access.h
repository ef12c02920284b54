// Carrying a file's owner, permissions, ACL and extended attributes over to the file that replaces it.
#pragma once

#include <cstdint>
#include <string>

#include "platform/file.h"

namespace kiln::detail {

struct FileOwnership {
  std::uint32_t user;
  std::uint32_t group;
  std::uint32_t mode;
};

/// Gives the new `file`, to which only its owner has access, the access rules of the file at `path`, whose ownership is
/// `old`. Where this user cannot keep the owner or the group, the permissions are narrowed so that nobody gains access.
/// Throws `FileError` if an ACL or an attribute would be lost for another reason than a lack of privilege.
void inherit_access(const File& file, const std::string& path, const FileOwnership& old);

}  // namespace kiln::detail
