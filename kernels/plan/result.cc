#include "kernels/plan/result.h"

#include <array>
#include <bit>

#include <boost/json/parse.hpp>

namespace fkq {
namespace {

constexpr std::array<std::string_view, 3> kStates = {"done", "failed", "cancelled"};
constexpr std::array<std::string_view, 3> kOrigins = {"heuristic", "searched", "stored"};

/// Messages quote paths and cut-off names, which need not be UTF-8. JSON must be.
std::string as_valid_text(const std::string& text) {
  std::string valid;
  for (std::size_t at = 0; at < text.size();) {
    const int leading_ones = std::countl_one(static_cast<unsigned char>(text[at]));
    const std::string letter = text.substr(at, std::max(leading_ones, 1));
    boost::system::error_code invalid;
    if (leading_ones > 0) json::parse('"' + letter + '"', invalid);
    valid += invalid ? "?" : letter;
    at += invalid ? 1 : letter.size();
  }
  return valid;
}

}  // namespace

Spellings spellings(State) { return kStates; }
Spellings spellings(Origin) { return kOrigins; }

Failure Failure::of(const std::exception& exception) {
  const Error error = as_error(exception);
  return {error.code(), as_valid_text(error.what())};
}

json::object to_json(const Failure& failure) { return {{"code", name_of(failure.code)}, {"message", failure.message}}; }

json::object to_json(const Result& result) {
  json::object object = {{"id", result.id}};
  if (!result.name.empty()) object["name"] = result.name;
  object["state"] = name_of(result.state);
  if (!result.device.empty()) object["device"] = result.device;
  if (!result.key.empty()) object["key"] = result.key;
  if (result.state == State::done) {
    object.insert({{"shape", to_array(result.shape)},
                   {"dtype", name_of(result.dtype)},
                   {"choice", result.choice},
                   {"source", name_of(result.source)},
                   {"device_us", result.device_us},
                   {"batch_size", result.batch_size}});
  }
  if (result.failure) object["error"] = to_json(*result.failure);
  return object;
}

}  // namespace fkq
