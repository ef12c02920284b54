// Who may use a file after `save` has replaced it.
#include <grp.h>
#include <linux/posix_acl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "io/scratch_files.h"
#include "kiln/files.h"
#include "support/data.h"

namespace kiln::test {
namespace {

class FileAccess : public ScratchFiles {
 protected:
  static constexpr const char* access_acl = "system.posix_acl_access";
  static constexpr uid_t other_user = 1234;

  /// Rights for the owner, the group and the others, and reading and writing for `other_user`.
  static std::string acl(int owner, int group, int others) {
    const auto entry = [](int tag, int rights, std::uint32_t id = ~0U) {
      return raw(static_cast<std::uint16_t>(tag), static_cast<std::uint16_t>(rights), id);
    };
    return raw(2U) + entry(ACL_USER_OBJ, owner) + entry(ACL_USER, 6, other_user) + entry(ACL_GROUP_OBJ, group) +
           entry(ACL_MASK, 6) + entry(ACL_OTHER, others);
  }

  static bool set_attribute(const std::string& file, const char* name, const std::string& value) {
    return ::setxattr(file.c_str(), name, value.data(), value.size(), 0) == 0;
  }

  static std::string attribute(const std::string& file, const char* name) {
    std::string value(256, '\0');
    const ssize_t size = ::getxattr(file.c_str(), name, value.data(), value.size());
    return size < 0 ? "absent" : value.substr(0, static_cast<std::size_t>(size));
  }

  static mode_t mode_of(const std::string& file) {
    return static_cast<mode_t>(std::filesystem::status(file).permissions());
  }

  /// Whether it succeeded. That user is in no group but their own.
  static bool save_as_other_user(const std::string& file) {
    const pid_t child = ::fork();
    if (child == 0) {
      if (::setgroups(0, nullptr) != 0 || ::setgid(other_user) != 0 || ::setuid(other_user) != 0) ::_exit(1);
      save(file, {});
      ::_exit(0);
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    return status == 0;
  }
};

TEST_F(FileAccess, TheAclAndExtendedAttributesStay) {
  for (const char* name : {"a.safetensors", "a.gguf", "a.npy", "a.npz"}) {
    const std::string file = file_of("old", name);
    if (!set_attribute(file, access_acl, acl(6, 0, 0)) || !set_attribute(file, "user.origin", "lab")) {
      GTEST_SKIP() << "the file system has no ACLs or extended attributes";
    }
    save(file, {{"x", counting({2})}});
    EXPECT_EQ(attribute(file, access_acl), acl(6, 0, 0));
    EXPECT_EQ(attribute(file, "user.origin"), "lab");
  }
}

TEST_F(FileAccess, TheFoldersDefaultAclAppliesOnlyToNewFiles) {
  const std::string file = file_of("old", "old.gguf");
  ::chmod(file.c_str(), 0640);
  if (!set_attribute(folder, "system.posix_acl_default", acl(6, 4, 0))) GTEST_SKIP() << "the file system has no ACLs";
  save(file, {});
  EXPECT_EQ(attribute(file, access_acl), "absent");
  EXPECT_EQ(mode_of(file), 0640);
  save(path("new.gguf"), {});
  EXPECT_EQ(attribute(path("new.gguf"), access_acl), acl(6, 4, 0));
}

TEST_F(FileAccess, NobodyGainsWhereTheOwnerOrTheGroupCannotBeKept) {
  const std::string file = path("a.gguf");
  const auto reset = [&](uid_t owner, mode_t mode) {
    return ::chown(file_of("old", "a.gguf").c_str(), owner, 4321) == 0 && ::chmod(file.c_str(), mode) == 0;
  };
  ::chmod(folder.c_str(), 0777);
  if (!reset(other_user, 0640) || !save_as_other_user(file)) GTEST_SKIP() << "changing the user takes root";
  EXPECT_EQ(mode_of(file), 0600);

  // The old group was shut out, and is now among the others.
  ASSERT_TRUE(reset(other_user, 0604) && save_as_other_user(file));
  EXPECT_EQ(mode_of(file), 0600);
  // The new owner could only write.
  ASSERT_TRUE(reset(0, 0662) && save_as_other_user(file));
  EXPECT_EQ(mode_of(file), 0222);

  ASSERT_TRUE(reset(5678, 0640));
  save(file, {});
  struct stat status = {};
  EXPECT_TRUE(::stat(file.c_str(), &status) == 0 && status.st_uid == 5678 && status.st_gid == 4321);

  if (!reset(0, 0600) || !set_attribute(file, access_acl, acl(6, 4, 0))) return;
  ASSERT_TRUE(save_as_other_user(file));
  EXPECT_EQ(attribute(file, access_acl), acl(6, 0, 0));
}

}  // namespace
}  // namespace kiln::test
