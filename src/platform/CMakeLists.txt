target_sources(kiln PRIVATE
  flag_lock.cpp
  floating_point_mode.cpp
  linux/atomic_file.cpp
  linux/control_group.cpp
  linux/executable_memory.cpp
  linux/file.cpp
  linux/file_access.cpp
  linux/fork.cpp
  linux/process.cpp
  linux/processor.cpp
  linux/shared_library.cpp
  linux/system_memory.cpp
  linux/threads.cpp
  linux/type_name.cpp
)
