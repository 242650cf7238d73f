#include "daemon/tensors/tensors.h"

#include <algorithm>
#include <utility>

#include "daemon/protocol/binary.h"
#include "kernels/base/lru_cache.h"

namespace fkq {

Backing::Backing(const File& sealed, Claim descriptor) {
  if (constexpr std::int64_t kLargestInBytes = 1 << 20; sealed.size() > kLargestInBytes) {
    file_ = sealed;
    descriptor_ = std::move(descriptor);
  } else {
    bytes_ = sealed.read_at(0, sealed.size());
  }
}

File Backing::file() const {
  if (file_) return file_;
  File copy = File::in_memory();
  copy.append(bytes_);
  copy.seal(File::Seal::contents);
  return copy;
}

FormPtr shared_form(const TensorForm& form) {
  static LruCache<FormPtr> forms(1024);
  std::string bytes;
  binary::write(form, bytes);
  const FormPtr* const known = forms.find(bytes);
  return known != nullptr ? *known : forms.put(bytes, make_local<const SharedForm>(form));
}

void Value::make_ready() {
  stage = Stage::ready;
  if (name->latest && (!name->good || name->good->copies.id() < copies.id())) {
    const bool is_resized = !name->good || name->good->bytes != bytes;
    name->good = this;
    if (is_resized) name->recharge();
  }
  wake_waiters();
}

void Value::spoil(std::string why) {
  stage = Stage::spoilt;
  flaw = std::make_unique<const std::string>(std::move(why));
  backing = {};
  name->recharge();
  wake_waiters();
}

void Value::wake_waiters() {
  for (const LocalPtr<Waiter>& waiter : std::exchange(waiters, {})) waiter->wake();
}

void Name::recharge() {
  bytes = std::max(latest && latest->stage != Value::Stage::spoilt ? latest->bytes : 0, good ? good->bytes : 0);
  claim = quota.charge(uid, bytes);
}

Tensors::~Tensors() {
  for (const auto& [uid, names] : users_) {
    for (const auto& [text, name] : names) name->latest = name->good = nullptr;
  }
}

NamePtr Tensors::find(std::uint32_t uid, const std::string& text) {
  const Names& names = users_[uid];
  const auto found = names.find(text);
  if (found == names.end()) fail(Code::not_found, "you have no tensor @{}", text);
  return found->second;
}

ValuePtr Tensors::write(std::uint32_t uid, const std::string& text, NamePtr& name, const FormPtr& form,
                        const Limits& limits) {
  if (!name || !name->latest) {
    Names& names = users_[uid];
    const auto found = names.find(text);
    if (found == names.end() && std::ssize(names) >= limits.count) {
      fail(Code::over_limit, "you have {} resident tensors, which is your quota (quotas.resident_tensors)",
           names.size());
    }
    name = found != names.end() ? found->second : make_local<Name>(quota_, uid, text);
  }
  auto value = make_local<Value>();
  value->form = form;
  value->bytes = form->bytes();
  value->name = name;
  const std::int64_t held = name->bytes;
  if (value->bytes > held) quota_.require_room(uid, value->bytes - held, limits.bytes);
  if (!name->latest) users_[uid].emplace(text, name);
  name->latest = value;
  if (value->bytes != held) name->recharge();
  return value;
}

void Tensors::spoil(std::uint32_t uid, const std::string& text, const std::string& why, const Limits& limits) {
  // Without room for the name, its readers fail for the lack of it.
  const Names& names = users_[uid];
  if (!names.contains(text) && (std::ssize(names) >= limits.count || text.size() > kLongestName)) return;
  NamePtr name;
  write(uid, text, name, shared_form({DType::fp32, {0}}), limits)->spoil(why);
}

void Tensors::remove(std::uint32_t uid, const std::string& text) {
  const NamePtr name = find(uid, text);
  name->latest = name->good = nullptr;
  name->recharge();
  users_[uid].erase(text);
}

}  // namespace fkq
