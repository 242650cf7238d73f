// As much of SQLite as the history needs. Failures are `Code::store_fault`, or `Damage`. Not thread-safe.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "kernels/problem/json.h"
#include "store/damage.h"

struct sqlite3;
struct sqlite3_stmt;

namespace fkq {

class Sqlite {
 public:
  enum class Access : std::uint8_t { read, write };

  Sqlite(const std::filesystem::path& path, Access access);

  /// Runs several statements that take no values.
  void script(const std::string& sql);
  /// Runs one statement with `values` for its question marks, and returns its rows as objects without their nulls.
  json::array run(const std::string& sql, const std::vector<json::value>& values = {});
  /// The first column of the first row, which must exist.
  std::int64_t integer(const std::string& sql, const std::vector<json::value>& values = {});
  /// Undoes the open transaction, if there is one.
  void roll_back();

 private:
  void check(int status) const;
  sqlite3_stmt* prepare(const std::string& sql, const std::vector<json::value>& values);

  std::string path_;
  std::shared_ptr<sqlite3> connection_;
  std::map<std::string, std::shared_ptr<sqlite3_stmt>> statements_;
};

}  // namespace fkq
