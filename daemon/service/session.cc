#include "daemon/service/session.h"

#include <grp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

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

bool Peer::is_owner() const { return uid == 0 || uid == geteuid(); }

bool Peer::is_admin(const std::string& admin_group) const {
  if (is_owner()) return true;
  const group* const admins = getgrnam(admin_group.c_str());
  return admins != nullptr && std::ranges::count(groups, admins->gr_gid) > 0;
}

}  // namespace fkq
