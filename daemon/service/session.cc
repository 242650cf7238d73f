#include "daemon/service/session.h"

#include <grp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "daemon/protocol/records.h"

namespace fkq {

Peer Peer::of(const File& socket) {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) {
    fail_with_errno(Code::denied, "cannot identify a client");
  }
  // The first call fails, and says how much room the groups need.
  Peer peer{credentials.uid};
  size = 0;
  getsockopt(socket.get(), SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  peer.groups.resize(size / sizeof(gid_t));
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERGROUPS, peer.groups.data(), &size) != 0) peer.groups.clear();
  peer.groups.push_back(credentials.gid);
  return peer;
}

void Session::prefetch(std::string_view records) const {
  boost::container::small_vector<const Name*, 128> names;
  for (JobRecord record; records.size() >= sizeof record && records[0] == kRecordMark;
       records.remove_prefix(sizeof record)) {
    records.copy(reinterpret_cast<char*>(&record), sizeof record);
    const auto found = prepared.find(record.prepared);
    if (found == prepared.end()) break;
    for (const NamePtr& name : found->second.bound.reads) {
      if (name) __builtin_prefetch(names.emplace_back(name.get()));
    }
    if (const NamePtr& name = found->second.bound.writes.front()) __builtin_prefetch(names.emplace_back(name.get()));
  }
  for (const Name* name : names) {
    const auto* const value = reinterpret_cast<const char*>(name->latest.get());
    if (value == nullptr) continue;
    for (std::size_t line = 0; line < sizeof(Value); line += 64) __builtin_prefetch(value + line);
  }
}

bool Peer::is_owner() const { return uid == 0 || uid == geteuid(); }

bool Peer::is_admin(const std::string& admin_group) const {
  if (is_owner()) return true;
  const group* const admins = getgrnam(admin_group.c_str());
  return admins != nullptr && std::ranges::count(groups, admins->gr_gid) > 0;
}

}  // namespace fkq
