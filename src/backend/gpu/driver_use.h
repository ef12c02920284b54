// Whether a GPU's driver has been started, and in which process. A driver does not survive `fork`.
#pragma once

namespace kiln::detail::gpu {

/// A use is added before a driver is started, and removed again if the driver finds no device.
void add_driver_use() noexcept;
void remove_driver_use() noexcept;

/// Whether this process or an ancestor is starting a driver, or has started one that found a device.
bool is_driver_in_use() noexcept;

/// Whether this process is a child of `fork` whose parent had started a driver. The driver's threads do not exist here,
/// and its locks may be held for ever, so no device is present and nothing may call a back end.
bool is_forked_child() noexcept;

}  // namespace kiln::detail::gpu
