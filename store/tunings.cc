#include "store/tunings.h"

#include <fstream>

#include <rocksdb/db.h>
#include <rocksdb/table.h>
#include <rocksdb/write_batch.h>

#include "kernels/problem/error.h"
#include "kernels/problem/key.h"

namespace fkq {
namespace {

constexpr char kChoice = 'c';
constexpr char kEvidence = 'e';
/// The key and the environment's hash.
constexpr std::size_t kPlaceLength = 32;

void check(const rocksdb::Status& status, std::string_view doing) {
  if (!status.ok()) fail(Code::store_fault, "cannot {} the tuning store: {}", doing, status.ToString());
}

std::string record_key(char kind, const Environment& environment, std::string_view problem_bytes) {
  return (kind + key_of(problem_bytes) + key_of(describe(environment))).append(problem_bytes);
}

void write_format(const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  if (!(std::ofstream(folder / "FORMAT.new") << TuningStore::kFormat << '\n').flush()) {
    fail_with_errno(Code::store_fault, "cannot write in " + folder.string());
  }
  std::filesystem::rename(folder / "FORMAT.new", folder / "FORMAT");
}

}  // namespace

void TuningStore::require_readable(const std::filesystem::path& folder) {
  const auto path = folder / "FORMAT";
  if (!std::filesystem::exists(path)) return;
  int format = 0;
  if (!(std::ifstream(path) >> format)) fail(Code::store_fault, "{} does not hold a format number", path.string());
  if (format > kFormat) {
    fail(Code::store_fault, "{} has format {}, from a newer fkq; this one reads up to format {}", folder.string(),
         format, kFormat);
  }
}

TuningStore::TuningStore(const std::filesystem::path& folder) {
  require_readable(folder);
  if (!std::filesystem::exists(folder / "FORMAT")) write_format(folder);
  rocksdb::Options options;
  options.create_if_missing = true;
  options.keep_log_file_num = 2;
  options.write_buffer_size = 8 << 20;
  options.max_open_files = 64;
  options.allow_fallocate = false;
  // Pinned, so that the RocksDB of an older distribution still reads what a newer one wrote.
  rocksdb::BlockBasedTableOptions table;
  table.format_version = 5;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  rocksdb::DB* database = nullptr;
  check(rocksdb::DB::Open(options, folder.string(), &database), "open");
  database_.reset(database);
}

TuningStore::~TuningStore() = default;

std::optional<Choice> TuningStore::find(const Environment& environment, std::string_view problem_bytes) const {
  std::string text;
  const rocksdb::Status status = database_->Get({}, record_key(kChoice, environment, problem_bytes), &text);
  if (status.IsNotFound()) return std::nullopt;
  check(status, "read");
  const json::value record = parse_json(text);
  if (record.at("environment") != to_json(environment)) return std::nullopt;
  return choice_from_json(record);
}

void TuningStore::put(const Environment& environment, const Problem& problem, const std::string& job,
                      const Tuning& tuning) {
  const std::string bytes = canonical_bytes(problem);
  json::object record = {{"key", key_of(bytes)},
                         {"problem", describe(problem)},
                         {"job", parse_json(job)},
                         {"environment", to_json(environment)}};
  const json::value choice = to_json(tuning.choice);
  record.insert(choice.get_object().begin(), choice.get_object().end());
  json::array evidence;
  for (const Candidate& candidate : tuning.evidence) evidence.push_back(to_json(candidate));

  rocksdb::WriteBatch batch;
  check(batch.Put(record_key(kChoice, environment, bytes), to_text(record)), "write to");
  check(batch.Put(record_key(kEvidence, environment, bytes), to_text(evidence)), "write to");
  // A search is worth a flush to the disk. A pick by rule is cheaper to make again.
  rocksdb::WriteOptions options;
  options.sync = tuning.choice.searched();
  check(database_->Write(options, &batch), "write to");
}

TuningStore::Page TuningStore::list(std::string_view prefix, std::string_view start, std::size_t most,
                                    bool with_evidence) const {
  Page page;
  const std::string wanted = kChoice + std::string(prefix);
  const std::unique_ptr<rocksdb::Iterator> cursor(database_->NewIterator({}));
  for (cursor->Seek(std::max(wanted, kChoice + std::string(start)));
       cursor->Valid() && cursor->key().starts_with(wanted); cursor->Next()) {
    const std::string place = cursor->key().ToString().substr(1);
    if (page.records.size() == most) {
      page.next = place.substr(0, kPlaceLength);
      break;
    }
    json::object record = parse_json(cursor->value().ToStringView()).as_object();
    record.at("plan").as_object().erase("compiled");
    if (std::string evidence; with_evidence) {
      check(database_->Get({}, kEvidence + place, &evidence), "read");
      record["candidates"] = parse_json(evidence);
    }
    page.records.emplace_back(std::move(record));
  }
  check(cursor->status(), "read");
  return page;
}

}  // namespace fkq
