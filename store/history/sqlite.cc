#include "store/history/sqlite.h"

#include <sqlite3.h>
#include <unistd.h>

#include "kernels/base/error.h"
#include "kernels/plan/result.h"

namespace fkq {
namespace {

constexpr int kBusyTimeoutMs = 2000;

json::object read_row(sqlite3_stmt* statement) {
  json::object row;
  for (int column = 0; column < sqlite3_column_count(statement); ++column) {
    const char* name = sqlite3_column_name(statement, column);
    const int type = sqlite3_column_type(statement, column);
    if (type == SQLITE_INTEGER) row[name] = sqlite3_column_int64(statement, column);
    if (type == SQLITE_FLOAT) row[name] = sqlite3_column_double(statement, column);
    if (type == SQLITE_TEXT) {
      const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement, column));
      // SQLite does not notice damage to a value.
      row[name] = as_valid_text(std::string(text, sqlite3_column_bytes(statement, column)));
    }
  }
  return row;
}

}  // namespace

Sqlite::Sqlite(const std::filesystem::path& path, Access access) : path_(path.string()) {
  sqlite3* connection = nullptr;
  const int flags = access == Access::write ? SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE : SQLITE_OPEN_READONLY;
  const bool is_alone = access == Access::read_alone;
  const int status = sqlite3_open_v2(path_.c_str(), &connection, flags, is_alone ? "unix-none" : nullptr);
  connection_ = {connection, sqlite3_close_v2};
  check(status);
  check(sqlite3_busy_timeout(connection, kBusyTimeoutMs));
  if (!is_alone) return;
  check(sqlite3_db_config(connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr));
  // This keeps the index of the log in memory, and not in a file.
  script("PRAGMA locking_mode = EXCLUSIVE");
}

void Sqlite::check(int status) const {
  if (status == SQLITE_OK || status == SQLITE_DONE) return;
  const std::string message = as_valid_text(path_ + ": " + sqlite3_errmsg(connection_.get()));
  // Our statements are right for our tables, so a plain error means that those have changed. A file that may be
  // written is read-only when its header says so.
  const bool has_bad_header =
      sqlite3_extended_errcode(connection_.get()) == SQLITE_READONLY && access(path_.c_str(), W_OK) == 0;
  const bool is_unlike_ours = status == SQLITE_ERROR || status == SQLITE_CONSTRAINT || status == SQLITE_MISMATCH;
  if (status == SQLITE_CORRUPT || status == SQLITE_NOTADB || is_unlike_ours || has_bad_header) throw Damage(message);
  throw Error(Code::store_fault, message);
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

void Sqlite::for_each_row(const std::string& sql, const std::vector<json::value>& values, const Visit& visit) {
  sqlite3_stmt* const statement = prepare(sql, values);
  // A statement that found the database busy stays active until it is reset, and no transaction commits meanwhile.
  const std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_reset)> reset_at_end(statement, sqlite3_reset);
  int status = sqlite3_step(statement);
  for (; status == SQLITE_ROW; status = sqlite3_step(statement)) {
    if (!visit(read_row(statement))) return;
  }
  check(status);
}

json::array Sqlite::run(const std::string& sql, const std::vector<json::value>& values) {
  json::array rows;
  for_each_row(sql, values, [&](json::object row) {
    rows.emplace_back(std::move(row));
    return true;
  });
  return rows;
}

std::int64_t Sqlite::integer(const std::string& sql, const std::vector<json::value>& values) {
  const json::array rows = run(sql, values);
  if (rows.empty() || rows[0].get_object().empty()) throw Damage(fmt::format("{} has no answer to: {}", path_, sql));
  const json::value& answer = rows[0].get_object().begin()->value();
  if (!answer.is_int64()) throw Damage(fmt::format("{} has no number for: {}", path_, sql));
  return answer.get_int64();
}

bool Sqlite::try_checkpoint() {
  sqlite3_busy_timeout(connection_.get(), 0);
  const int status = sqlite3_wal_checkpoint_v2(connection_.get(), "main", SQLITE_CHECKPOINT_TRUNCATE, nullptr, nullptr);
  sqlite3_busy_timeout(connection_.get(), kBusyTimeoutMs);
  return status == SQLITE_OK;
}

void Sqlite::interrupt_on(std::stop_token stop) {
  constexpr int kStepsBetweenLooks = 10'000;
  stop_ = std::make_shared<std::stop_token>(std::move(stop));
  const auto is_stopped = [](void* token) { return static_cast<std::stop_token*>(token)->stop_requested() ? 1 : 0; };
  sqlite3_progress_handler(connection_.get(), kStepsBetweenLooks, is_stopped, stop_.get());
}

void Sqlite::roll_back() {
  if (sqlite3_get_autocommit(connection_.get()) == 0)
    sqlite3_exec(connection_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
}

}  // namespace fkq
