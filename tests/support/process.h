// Running part of a test in a forked child.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <exception>
#include <functional>

namespace kiln::test {

/// How the child ends, as `waitpid` tells it: 0 if `body` returns true.
inline int status_of_a_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    constexpr unsigned seconds_that_mean_a_hang = 120;
    alarm(seconds_that_mean_a_hang);
    try {
      _exit(body() ? 0 : 1);
    } catch (const std::exception&) {
      _exit(2);
    }
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child ? status : -1;
}

/// Whether `body` returns true there, and neither throws nor hangs.
inline bool succeeds_in_a_child(const std::function<bool()>& body) { return status_of_a_child(body) == 0; }

}  // namespace kiln::test
