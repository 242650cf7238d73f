// Keeping the stores within their retention limits, and writable.
#pragma once

#include "daemon/service/service.h"

namespace fkq {

class Housekeeping {
 public:
  explicit Housekeeping(Service& service);
  Housekeeping(const Housekeeping&) = delete;
  Housekeeping& operator=(const Housekeeping&) = delete;
  ~Housekeeping();

  /// Now, and then every hour.
  void tidy();

 private:
  void prune_history();
  void recover_tunings();

  Service& service_;
  Timer timer_;
  Timer recovery_timer_;
  Chores chores_;
};

}  // namespace fkq
