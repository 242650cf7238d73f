// Saving what can be read of a damaged history.
#pragma once

#include <filesystem>
#include <functional>

namespace fkq {

/// Makes a history in `fresh` of the readable rows of `damaged`, and returns how many jobs they stand for. It calls
/// `on_progress` for each row. If it fails, it leaves no `fresh`.
std::int64_t salvage_history(const std::filesystem::path& damaged, const std::filesystem::path& fresh,
                             const std::function<void()>& on_progress);

}  // namespace fkq
