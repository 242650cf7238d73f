#include "cli/sdk/c/choices.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <sstream>

#include "cli/sdk/client/client.h"
#include "daemon/system/places.h"
#include "kernels/base/text.h"
#include "kernels/problem/key.h"

namespace fkq {

void Choices::read_export(const std::filesystem::path& path) {
  std::istringstream text(File::open(path, O_RDONLY).read_rest());
  decltype(lines_) read;
  int number = 1;
  for (std::string line; std::getline(text, line); ++number) {
    if (tidied(line).empty()) continue;
    try {
      const Record record = record_from_json(parse_json(tidied(line), number));
      read.emplace(key_of(record.problem), to_text(to_export(record)));
    } catch (const Error& error) {
      fail(Code::bad_file, "{}, line {}: {}", path.string(), number, error.what());
    }
  }
  lines_.merge(read);
}

void Choices::use_daemon(const std::string& socket) {
  if (!socket.empty()) Client::connect_if_running(socket);
  socket_ = socket;
}

void Choices::keep_in(const std::filesystem::path& path) {
  kept_ = std::filesystem::absolute(path);
  kept_bytes_read_ = 0;
  last_kept_line_.clear();
}

/// Other processes add to the file too. A line that one left half written is passed over.
void Choices::read_what_was_kept() {
  if (kept_.empty() || !std::filesystem::exists(kept_)) return;
  const File file = File::open(kept_, O_RDONLY);
  const std::int64_t size = file.size();
  const bool is_replaced = size < kept_bytes_read_ || file.read_at(kept_bytes_read_ - std::ssize(last_kept_line_),
                                                                   std::ssize(last_kept_line_)) != last_kept_line_;
  if (is_replaced) keep_in(kept_);
  std::string fresh = file.read_at(kept_bytes_read_, size - kept_bytes_read_);
  fresh.resize(fresh.rfind('\n') + 1);
  kept_bytes_read_ += std::ssize(fresh);
  std::istringstream text(fresh);
  for (std::string line; std::getline(text, line);) {
    last_kept_line_ = line + '\n';
    try {
      lines_.emplace(string_at(parse_json(line), "key"), line);
    } catch (const std::exception&) {
      continue;
    }
  }
}

Choices::Found Choices::find(const Problem& problem) {
  const std::string key = key_of(problem);
  Found found;
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (const std::exception& error) {
      found.trouble = fmt::format("not every choice for {} could be read: {}", key, error.what());
    }
  };
  attempt([&] { read_what_was_kept(); });
  for (auto [line, end] = lines_.equal_range(key); line != end; ++line) {
    attempt([&, &text = line->second] { found.records.push_back(record_from_json(parse_json(text))); });
  }
  attempt([&] {
    auto client = socket_ ? Client::connect_if_running(*socket_) : std::nullopt;
    if (!client) return;
    const json::object page = client->ask({{"command", "tunings"}, {"key", key}, {"evidence", true}});
    for (const json::value& record : page.at("tunings").as_array()) found.records.push_back(record_from_json(record));
  });
  std::erase_if(found.records, [&](const Record& record) { return record.problem != problem; });
  return found;
}

void Choices::append_to_kept(const std::string& line) const {
  make_private_folder(kept_.parent_path());
  const File file = File::open(kept_, O_RDWR | O_CREAT | O_APPEND);
  const bool is_locked = TEMP_FAILURE_RETRY(flock(file.get(), LOCK_EX)) == 0;
  const std::int64_t size = file.size();
  const bool is_torn = size > 0 && file.read_at(size - 1, 1) != "\n";
  try {
    file.append((is_torn ? "\n" : "") + line + '\n');
  } catch (const Error&) {
    // Half a line would keep the file from being read as an export.
    if (is_locked) file.resize(size);
    throw;
  }
}

std::string Choices::keep(const Record& record, bool offers_to_daemon) {
  const json::object line = to_export(record);
  lines_.emplace(string_at(line, "key"), to_text(line));
  std::string trouble;
  bool is_kept = false;
  try {
    if (auto client = socket_ && offers_to_daemon ? Client::connect_if_running(*socket_) : std::nullopt) {
      client->ask({{"command", "import"}, {"records", json::array(1, line)}});
      is_kept = true;
    }
  } catch (const std::exception& error) {
    trouble = error.what();
  }
  try {
    if (!kept_.empty()) {
      append_to_kept(to_text(line));
      is_kept = true;
    }
  } catch (const std::exception& error) {
    trouble = error.what();
  }
  return is_kept || trouble.empty() ? "" : "the choice is not stored: " + trouble;
}

}  // namespace fkq
