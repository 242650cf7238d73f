// Draining a device, which lasts until a person resumes it.
#pragma once

#include "daemon/service/service.h"

namespace fkq {

/// These two are on disk before they take effect, or else they fail. A drain that fails is forgotten again.
void drain_device(Service& service, DeviceService& device, Drain::Done then);
void resume_device(Service& service, DeviceService& device);

/// Drains the devices that an earlier daemon left drained.
void restore_drains(Service& service);

}  // namespace fkq
