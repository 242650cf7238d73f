#include "daemon/service/spooled_job.h"

#include "kernels/base/fields.h"

namespace fkq {

SpooledJob::SpooledJob(const json::value& given, const Recipe& recipe) : job(Fields(given.as_object()).all()) {
  if (!recipe.regions.empty()) refuse("a detached job cannot use shared memory, which ends with its connection");
  const Problem& problem = recipe.problem();
  for (int role = 0; role < kRoleCount; ++role) {
    const Place& place = recipe.inputs[role].place;
    if (place.kind != Place::Kind::file) continue;
    const Piece& piece = pieces.emplace_back(std::string(role_name(problem.op, role)), place, input_bytes);
    json::object tensor = Fields(job.at(piece.key).as_object()).all();
    tensor["fd"] = 0;
    tensor["offset"] = std::exchange(input_bytes, input_bytes + place.bytes());
    job[piece.key] = std::move(tensor);
  }
  if (recipe.job.work.destinations.empty()) return;
  json::array parts;
  for (const Recipe::Tensor& output : recipe.outputs) {
    outputs.emplace_back(json::object{{"offset", output_bytes},
                                      {"dtype", name_of(output.place.dtype)},
                                      {"shape", to_array(recipe.job.part_shapes[parts.size()])}});
    parts.emplace_back(json::object{{"fd", 1}, {"offset", output_bytes}, {"order", name_of(problem.out.order)}});
    output_bytes += output.place.bytes();
  }
  job["out"] = std::move(parts);
}

void SpooledJob::copy_inputs(const Files& files, const File& to) const {
  constexpr std::int64_t kPieceBytes = 1 << 20;
  for (const Piece& piece : pieces) {
    for (std::int64_t done = 0; done < piece.from.bytes(); done += kPieceBytes) {
      std::string bytes;
      try {
        bytes =
            files.at(piece.from.id).read_at(piece.from.offset + done, std::min(kPieceBytes, piece.from.bytes() - done));
        to.write_at(piece.offset + done, bytes.data(), std::ssize(bytes));
      } catch (const Error& error) {
        fail(bytes.empty() ? error.code() : Code::store_fault, "{}: {}", bytes.empty() ? piece.key : "the spool",
             error.what());
      }
    }
  }
}

}  // namespace fkq
