#include "daemon/system/gpu_grant.h"

#include <glob.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cstdlib>
#include <span>

#include <fmt/core.h>

#include "kernels/plan/result.h"

namespace fkq {

std::string gpu_grant() {
  const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
  std::string grant = visible != nullptr ? fmt::format("CUDA_VISIBLE_DEVICES={}", visible) : "no CUDA_VISIBLE_DEVICES";
  for (const char* name : {"CUDA_DEVICE_ORDER", "CUDA_MPS_PIPE_DIRECTORY", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"}) {
    if (const char* value = std::getenv(name)) grant += fmt::format(" {}={}", name, value);
  }
  // The second kind are MIG instances. `access` obeys a cgroup, and unlike `open` it does not wake the card.
  glob_t files{};
  glob("/dev/{nvidia[0-9]*,nvidia-caps/*}", GLOB_BRACE, nullptr, &files);
  for (const char* path : std::span(files.gl_pathv, files.gl_pathc)) {
    if (struct stat status{}; stat(path, &status) == 0 && access(path, R_OK) == 0)
      grant += fmt::format(" {}:{}", path, minor(status.st_rdev));
  }
  globfree(&files);
  return as_valid_text(grant);
}

}  // namespace fkq
