// How people name a device.
#pragma once

#include <filesystem>
#include <string>

namespace fkq {

struct DeviceName {
  std::string kind;
  /// Negative for the kind as a whole, and for a GPU that is known only by its UUID.
  int index = -1;
  /// Or its start.
  std::string uuid;

  /// Takes "cpu", "cuda", "cuda:1" and "GPU-5d1f...", with or without "cuda:". Fails with `Code::invalid_job`.
  static DeviceName parse(std::string_view text);
  [[nodiscard]] std::string text() const;
  /// Whether it asks for `device`, which has its index and its whole UUID.
  [[nodiscard]] bool covers(const DeviceName& device) const;
  /// The worker program for this kind of device, and how that is told which to open.
  [[nodiscard]] std::filesystem::path program() const;
  [[nodiscard]] std::string argument() const;
};

/// On the PCI bus, with or without a driver.
bool host_has_nvidia_card();

}  // namespace fkq
