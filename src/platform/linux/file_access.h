// Carrying a file's owner, permissions, ACL and extended attributes over to the file that replaces it.
#pragma once

#include <sys/stat.h>

#include <string>

namespace kiln::detail::io {

/// Gives the new file `descriptor`, to which only its owner has access, what the file at `path` has. `old` is the
/// status of that file. Where this user cannot keep the owner or the group, the permissions are narrowed so that nobody
/// gains access. Throws `FileError` if an ACL or an attribute would be lost for another reason than a lack of
/// privilege.
void inherit_access(int descriptor, const std::string& path, const struct stat& old);

}  // namespace kiln::detail::io
