// The daemon's records of choices: fetching them, and the words for what they say.
#pragma once

#include <functional>

#include "cli/fkq/report/comparison.h"
#include "cli/fkq/tunings/tunings.h"
#include "cli/sdk/client/client.h"
#include "kernels/plan/record.h"

namespace fkq {

/// Hands over each page as it comes. Returns how many records match, be they past the filter's limit; without a sort,
/// only how many came.
std::int64_t for_each_page(Client& client, const TuningFilter& filter, bool with_evidence,
                           const std::function<void(const json::array&)>& take);

/// With evidence, one for each environment. Those in use come first.
std::vector<json::value> records_of(Client& client, const std::string& key);

/// The whole keys for a key's start, a job's text, or a job file. A job's problem may have no record.
std::vector<std::string> find_keys(Client& client, const std::string& problem);

/// The finalists by time, then the others. A ban moves none, so that their numbers last.
std::vector<Candidate> numbered_candidates(const json::value& record);

/// Such as "searched", "pinned" or "unused here".
std::string standing_of(const json::value& record);

}  // namespace fkq
