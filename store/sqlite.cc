#include "store/sqlite.h"

#include <sqlite3.h>

#include "kernels/problem/error.h"

namespace fkq {
namespace {

json::object read_row(sqlite3_stmt* statement) {
  json::object row;
  for (int column = 0; column < sqlite3_column_count(statement); ++column) {
    const char* name = sqlite3_column_name(statement, column);
    const int type = sqlite3_column_type(statement, column);
    if (type == SQLITE_INTEGER) row[name] = sqlite3_column_int64(statement, column);
    if (type == SQLITE_FLOAT) row[name] = sqlite3_column_double(statement, column);
    if (type == SQLITE_TEXT) {
      const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement, column));
      row[name] = std::string_view(text, sqlite3_column_bytes(statement, column));
    }
  }
  return row;
}

}  // namespace

Sqlite::Sqlite(const std::filesystem::path& path, Access access) : path_(path.string()) {
  sqlite3* connection = nullptr;
  const int flags = access == Access::read ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE;
  const int status = sqlite3_open_v2(path_.c_str(), &connection, flags, nullptr);
  connection_ = {connection, sqlite3_close_v2};
  check(status);
  check(sqlite3_busy_timeout(connection, 2000));
}

void Sqlite::check(int status) const {
  if (status == SQLITE_CORRUPT || status == SQLITE_NOTADB)
    throw Damage(path_ + ": " + sqlite3_errmsg(connection_.get()));
  if (status != SQLITE_OK && status != SQLITE_DONE)
    fail(Code::store_fault, "{}: {}", path_, sqlite3_errmsg(connection_.get()));
}

void Sqlite::script(const std::string& sql) {
  check(sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

sqlite3_stmt* Sqlite::prepare(const std::string& sql, const std::vector<json::value>& values) {
  auto& kept = statements_[sql];
  if (!kept) {
    sqlite3_stmt* fresh = nullptr;
    check(sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &fresh, nullptr));
    kept = {fresh, sqlite3_finalize};
  }
  sqlite3_reset(kept.get());
  int place = 0;
  for (const json::value& value : values) {
    ++place;
    if (const auto* text = value.if_string()) {
      check(sqlite3_bind_text(kept.get(), place, text->data(), static_cast<int>(text->size()), SQLITE_STATIC));
    } else if (value.is_double()) {
      check(sqlite3_bind_double(kept.get(), place, value.get_double()));
    } else {
      check(value.is_null() ? sqlite3_bind_null(kept.get(), place)
                            : sqlite3_bind_int64(kept.get(), place, value.to_number<std::int64_t>()));
    }
  }
  return kept.get();
}

json::array Sqlite::run(const std::string& sql, const std::vector<json::value>& values) {
  sqlite3_stmt* const statement = prepare(sql, values);
  json::array rows;
  int status = sqlite3_step(statement);
  for (; status == SQLITE_ROW; status = sqlite3_step(statement)) rows.emplace_back(read_row(statement));
  check(status);
  return rows;
}

std::int64_t Sqlite::integer(const std::string& sql, const std::vector<json::value>& values) {
  const json::array rows = run(sql, values);
  if (rows.empty() || rows[0].get_object().empty()) fail(Code::store_fault, "{} has no answer to: {}", path_, sql);
  return rows[0].get_object().begin()->value().as_int64();
}

void Sqlite::roll_back() {
  if (sqlite3_get_autocommit(connection_.get()) == 0)
    sqlite3_exec(connection_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
}

}  // namespace fkq
