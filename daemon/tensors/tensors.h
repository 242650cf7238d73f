// Resident tensors. A name stands for a series of values, and no value ever changes: a job takes the values that its
// names have when it arrives, and gives its outputs' names new ones. So jobs take effect in the order of their arrival
// however they run, and one that runs again after a fault has no second effect.
#pragma once

#include "daemon/tensors/ledger.h"
#include "daemon/tensors/quota.h"
#include "store/file/file.h"

namespace fkq {

/// A value's copy in the host's memory, from which any worker can be given it.
/// A large one is a sealed memfd. A small one is plain bytes, since a user may have more tensors than the daemon has
/// descriptors.
class Backing {
 public:
  /// `sealed` cannot change any more.
  explicit Backing(const File& sealed, Claim descriptor = {});

  /// Sealed.
  [[nodiscard]] File file() const;

 private:
  File file_;
  Claim descriptor_;
  std::string bytes_;
};

/// What waits for a value: a ticket.
struct Waiter : LocallyShared<Waiter> {
  virtual ~Waiter() = default;
  virtual void wake() = 0;
};

struct SharedForm : TensorForm, LocallyShared<SharedForm> {
  explicit SharedForm(const TensorForm& form) : TensorForm(form) {}
};

struct Name;
using NamePtr = LocalPtr<Name>;
using FormPtr = LocalPtr<const SharedForm>;

/// Mostly the same object for equal forms, which makes them quick to compare.
FormPtr shared_form(const TensorForm& form);

/// What every job looks at comes first.
struct Value final : LocallyShared<Value>, Recycled<Value> {
  enum class Stage : std::uint8_t { pending, ready, spoilt };

  FormPtr form;
  Stage stage = Stage::pending;
  bool is_moving = false;
  /// The express batch that is writing it, and how long a chain of jobs leads to it within that batch.
  int depth = 0;
  Id express_batch = 0;
  Leases copies;
  std::int64_t bytes = 0;
  /// A name holds its values too, until `Tensors` removes it.
  NamePtr name;
  /// Where its writer runs.
  Scheduler* home = nullptr;
  std::vector<LocalPtr<Waiter>> waiters;
  /// An upload always has one.
  std::unique_ptr<const Backing> backing;
  /// If spoilt: why, as it follows the name in a message.
  std::unique_ptr<const std::string> flaw;

  [[nodiscard]] bool is_lost() const { return stage == Stage::ready && !backing && copies.devices().empty(); }
  /// Each wakes the waiters.
  void make_ready();
  void spoil(std::string why);
  void wake_waiters();
};

using ValuePtr = LocalPtr<Value>;

struct Name : LocallyShared<Name> {
  Name(Quota& its_quota, std::uint32_t user, std::string its_text)
      : quota(its_quota), uid(user), text(std::move(its_text)) {}

  /// Null once the name is removed.
  ValuePtr latest;
  /// The last value that came about. It outlives a writer that fails.
  ValuePtr good;
  /// The larger of the two counts against the quota.
  std::int64_t bytes = 0;
  Claim claim;
  Quota& quota;
  std::uint32_t uid;
  std::string text;

  void recharge();
};

/// Each user has names of their own.
class Tensors {
 public:
  struct Limits {
    std::int64_t bytes = 0;
    std::int64_t count = 0;
  };
  using Names = std::map<std::string, NamePtr>;

  ~Tensors();

  /// Fails with `Code::not_found`.
  NamePtr find(std::uint32_t uid, const std::string& text);
  /// Gives the name a pending value. `name` remembers it for the next call. Fails with `Code::over_limit`.
  ValuePtr write(std::uint32_t uid, const std::string& text, NamePtr& name, const FormPtr& form, const Limits& limits);
  /// For a writer that was refused: its readers must not take the value before it for its result.
  void spoil(std::uint32_t uid, const std::string& text, const std::string& why, const Limits& limits);
  void remove(std::uint32_t uid, const std::string& text);

  [[nodiscard]] const std::map<std::uint32_t, Names>& by_user() const { return users_; }
  const Names& names_of(std::uint32_t uid) { return users_[uid]; }
  std::int64_t bytes_of(std::uint32_t uid) { return quota_.used(uid); }

 private:
  Quota quota_{"bytes of resident tensors", "quotas.resident_bytes"};
  std::map<std::uint32_t, Names> users_;
};

}  // namespace fkq
