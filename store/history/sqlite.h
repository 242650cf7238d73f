// As much of SQLite as the history needs. Failures are `Code::store_fault`, or `Damage`. Not thread-safe.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "kernels/base/json.h"
#include "store/durable/damage.h"

struct sqlite3;
struct sqlite3_stmt;

namespace fkq {

class Sqlite {
 public:
  /// `read_alone` needs no room on the disk, but takes no locks: this process may have no other connection meanwhile.
  enum class Access : std::uint8_t { read, read_alone, write };

  Sqlite(const std::filesystem::path& path, Access access);

  /// Runs several statements that take no values.
  void script(const std::string& sql);
  /// Runs one statement with `values` for its question marks, and returns its rows as objects without their nulls.
  json::array run(const std::string& sql, const std::vector<json::value>& values = {});
  /// Likewise, but a row at a time, for as long as `visit` returns true.
  using Visit = std::function<bool(json::object)>;
  void for_each_row(const std::string& sql, const std::vector<json::value>& values, const Visit& visit);
  /// The first column of the first row, which must exist.
  std::int64_t integer(const std::string& sql, const std::vector<json::value>& values = {});
  /// Undoes the open transaction, if there is one.
  void roll_back();
  /// Moves the log into the database and empties it, unless that means waiting for another connection. Says whether
  /// it did.
  bool try_checkpoint();
  /// From now on, a long statement fails once `stop` is requested.
  void interrupt_on(std::stop_token stop);

 private:
  void check(int status) const;
  sqlite3_stmt* prepare(const std::string& sql, const std::vector<json::value>& values);

  std::string path_;
  std::shared_ptr<std::stop_token> stop_;
  std::shared_ptr<sqlite3> connection_;
  std::map<std::string, std::shared_ptr<sqlite3_stmt>> statements_;
};

}  // namespace fkq
