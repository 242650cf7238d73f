#include <algorithm>
#include <cerrno>
#include <sstream>
#include <system_error>

#include <fmt/core.h>

#include "cli/fkq/doctor/doctor.h"
#include "kernels/base/text.h"

namespace fkq {
namespace {

constexpr int kOldestCuda = 12080;
constexpr std::pair kOldestPytorch = {2, 9};

Finding diagnose_driver(const GpuFacts& gpu) {
  const auto finding = [](std::string text, std::string remedy = {}) {
    return Finding{"driver", std::move(text), std::move(remedy)};
  };
  const std::string& module = gpu.module_version;
  const std::string& library = gpu.library_version;
  if (!gpu.environment.empty())
    return finding(fmt::format("NVIDIA's driver {} works", module.empty() ? library : module));
  if (module.empty() && gpu.control_error == ENOENT) {
    return finding("an NVIDIA card is present, but its driver is missing or not loaded",
                   "Install NVIDIA's driver (Debian: nvidia-driver; Ubuntu: `ubuntu-drivers install --gpgpu`) and "
                   "reboot. If it is installed, "
                   "`sudo modprobe nvidia` says why it does not load. A container needs `--gpus all`.");
  }
  if (library.empty()) {
    return finding("the driver's library, libcuda.so.1, is missing",
                   "Install the driver's libraries (Debian: libcuda1). A container needs `--gpus all`.");
  }
  if (library.size() > 1 && module.size() > 1 && library != module) {
    return finding(fmt::format("the kernel module is version {}, but libcuda is {}", module, library),
                   "The driver was upgraded while it was loaded: reboot. If that does not help, a stray libcuda is on "
                   "LD_LIBRARY_PATH.");
  }
  if (gpu.control_error != 0) {
    return finding("/dev/nvidiactl cannot be opened: " + std::generic_category().message(gpu.control_error),
                   gpu.control_error == ENOENT ? "Run `sudo nvidia-modprobe -u -c 0`."
                                               : "Join the group that owns /dev/nvidia*, and log in again.");
  }
  return finding(fmt::format("NVIDIA's driver {} is loaded", module));
}

int major_of(int cuda) { return cuda / 1000; }
std::string cuda_text(int cuda) { return fmt::format("CUDA {}.{}", major_of(cuda), cuda % 1000 / 10); }

/// The toolkits of that major version with which fkq builds.
std::string toolkit_like(int cuda) {
  if (major_of(cuda) != major_of(kOldestCuda)) return fmt::format("CUDA {}", major_of(cuda));
  return fmt::format("{} or a later {}", cuda_text(kOldestCuda), major_of(cuda));
}

bool lacks_libraries(const std::string& failure) {
  return contains(failure, "shared libraries") || contains(failure, "symbol") || contains(failure, "version `");
}

/// A driver runs every version of CUDA up to its own major one.
Finding diagnose_cuda(const CudaFacts& cuda) {
  const std::string text = fmt::format("fkq is built for {}, and the driver runs up to {}", cuda_text(cuda.of_fkq),
                                       cuda_text(cuda.of_driver));
  if (major_of(cuda.of_fkq) <= major_of(cuda.of_driver)) return {"cuda", text};
  const bool can_rebuild = major_of(cuda.of_driver) >= major_of(kOldestCuda);
  return {"cuda", text,
          fmt::format("Upgrade the driver to one for CUDA {}{}.", major_of(cuda.of_fkq),
                      can_rebuild ? ", or build fkq with " + toolkit_like(cuda.of_driver) : "")};
}

bool is_too_old(const std::string& pytorch) {
  std::pair<int, int> version;
  char dot = 0;
  std::istringstream(pytorch) >> version.first >> dot >> version.second;
  return version < kOldestPytorch;
}

/// For a PyTorch of another major version of CUDA, on a host that lacks the libraries of fkq's.
std::string remedy_for_other_cuda(const CudaFacts& cuda) {
  std::string remedy;
  if (major_of(cuda.of_pytorch) >= major_of(kOldestCuda))
    remedy = fmt::format("Build fkq with {}. Or else: ", toolkit_like(cuda.of_pytorch));
  if (major_of(cuda.of_fkq) > major_of(cuda.of_driver)) remedy += "Upgrade the driver. ";
  return remedy + fmt::format("Install a PyTorch for CUDA {0}, or the libraries of CUDA {0}.", major_of(cuda.of_fkq));
}

/// PyTorch is optional, so one that fkq cannot speed up is no fault.
Finding diagnose_pytorch(const CudaFacts& cuda, const std::string& worker_failure) {
  if (cuda.pytorch.empty()) return {"pytorch", "none was found; FKQ_PYTHON names the Python to ask"};
  if (is_too_old(cuda.pytorch)) {
    return {"pytorch", fmt::format("PyTorch is {}, but `fkq run` needs {}.{} or later", cuda.pytorch,
                                   kOldestPytorch.first, kOldestPytorch.second)};
  }
  if (cuda.of_pytorch == 0)
    return {"pytorch", fmt::format("PyTorch {} is built without CUDA, so `fkq run` cannot speed it up", cuda.pytorch)};
  const std::string built = fmt::format("PyTorch {} is built for {}", cuda.pytorch, cuda_text(cuda.of_pytorch));
  if (major_of(cuda.of_pytorch) > major_of(cuda.of_driver)) {
    return {"pytorch", built + ", which the driver cannot run",
            fmt::format("Upgrade the driver, or install a PyTorch for CUDA {}.", major_of(cuda.of_driver))};
  }
  if (major_of(cuda.of_pytorch) == major_of(cuda.of_fkq)) return {"pytorch", built + ", so fkq can use its libraries"};
  if (!lacks_libraries(worker_failure) && major_of(cuda.of_fkq) <= major_of(cuda.of_driver))
    return {"pytorch", built + ", so fkq loads a second cuBLASLt beside PyTorch's"};
  return {"pytorch", built + ", so its libraries do not serve this fkq", remedy_for_other_cuda(cuda)};
}

std::string remedy_for(const std::string& failure) {
  if (lacks_libraries(failure)) {
    return "Install the CUDA and cuDNN 9 libraries that fkq was built for, or put their folder on LD_LIBRARY_PATH "
           "(for the service: Environment= in `systemctl edit fkqd`).";
  }
  if (contains(failure, "insufficient") || contains(failure, "forward compatibility")) {
    return "The driver is older than the CUDA that fkq was built with: upgrade it, or build fkq with an older toolkit.";
  }
  if (contains(failure, "unsupported toolchain"))
    return "The driver is too old to compile fkq's PTX: upgrade it, or build fkq with CUDAARCHS set for this GPU.";
  if (contains(failure, "compute capability")) return "Use a later GPU, and hide this one with CUDA_VISIBLE_DEVICES.";
  if (contains(failure, "cuDNN") || contains(failure, "cudnn"))
    return "cuDNN's libraries are of mixed versions, or some are missing: keep one whole set on the library path.";
  if (contains(failure, "no GPU")) return "Check CUDA_VISIBLE_DEVICES, and that `nvidia-smi` lists the GPU.";
  if (contains(failure, "kernel image") || contains(failure, "device function"))
    return "Build fkq again on this host, or with CUDAARCHS set for this GPU.";
  return "Mend the driver first if it is named above. Otherwise see whether `nvidia-smi` works.";
}

std::string remedy_for_store(const json::value& status, const json::value& trouble) {
  const json::value* const damage = status.as_object().if_contains("damage");
  if (damage != nullptr && std::ranges::count(damage->as_array(), trouble) > 0)
    return "The daemon has gone on with what it could read. Check the disk, then run `fkq doctor --acknowledge`.";
  if (contains(trouble.as_string(), "database is locked"))
    return "End the other program's transaction on history.db. Writing resumes by itself.";
  return fmt::format("Make room in {}. Writing resumes by itself.", string_at(status, "state_dir"));
}

void diagnose_daemon(const json::value& status, std::vector<Finding>& findings) {
  const std::string version = string_at(status, "version");
  findings.push_back({"daemon", fmt::format("fkqd {} answers on {}", version, string_at(status, "socket")),
                      version == FKQ_VERSION ? "" : "This fkq is version " FKQ_VERSION ": restart the daemon."});
  for (const json::value& trouble : status.at("troubles").as_array())
    findings.push_back({"stores", std::string(trouble.as_string()), remedy_for_store(status, trouble)});
  for (const json::value& device : status.at("devices").as_array()) {
    const std::string name = string_at(device, "device");
    const std::string state = string_at(device, "state");
    if (state == "failing") {
      findings.push_back(
          {name, "keeps failing: " + string_at(device, "last_fault"), remedy_for(string_at(device, "last_fault"))});
    } else {
      const json::value& environment = device.at("environment");
      findings.push_back(
          {name, fmt::format("{}: {}; {}", state, string_at(environment, "model"), string_at(environment, "libraries")),
           state.starts_with("drain") ? fmt::format("Its jobs wait until `fkq device resume {}`.", name) : ""});
    }
  }
}

std::string remedy_for(const SocketFacts& socket) {
  if (socket.error != EACCES) {
    return "Start the daemon (`sudo systemctl start fkqd.socket fkqd`); `journalctl -u fkqd` says why it stopped. Or "
           "correct --socket or FKQ_SOCKET.";
  }
  if (socket.joined_since_login)
    return fmt::format("You joined the group {0} after you logged in: log in again, or run `newgrp {0}`.",
                       socket.group);
  if (socket.group.empty()) return "Its owner has to give your group access to the socket and its folder.";
  return fmt::format("Join its group with `sudo usermod -aG {} $USER`, and log in again.", socket.group);
}

}  // namespace

std::vector<Finding> diagnose(const GpuFacts& gpu) {
  if (!gpu.has_card && gpu.module_version.empty() && gpu.control_error == ENOENT && gpu.environment.empty()) {
    return {{"driver", "this host has no NVIDIA GPU and no NVIDIA driver, so jobs run on the CPU"}};
  }
  std::vector<Finding> findings = {diagnose_driver(gpu)};
  if (!gpu.is_built_with_cuda) {
    findings.push_back({"libraries", "fkq was built without CUDA, so it cannot use the GPU",
                        "Install the CUDA Toolkit and cuDNN 9, and build again."});
  } else if (gpu.environment.empty()) {
    findings.push_back(
        {"libraries", "a CUDA worker does not start: " + gpu.worker_failure, remedy_for(gpu.worker_failure)});
  } else {
    findings.push_back({"libraries", gpu.environment});
  }
  if (gpu.cuda.of_fkq == 0 || gpu.cuda.of_driver == 0) return findings;
  findings.push_back(diagnose_cuda(gpu.cuda));
  findings.push_back(diagnose_pytorch(gpu.cuda, gpu.worker_failure));
  return findings;
}

std::vector<Finding> diagnose(const SocketFacts& socket) {
  std::vector<Finding> findings;
  if (socket.status) {
    diagnose_daemon(*socket.status, findings);
  } else if (!socket.silence.empty()) {
    findings.push_back(
        {"daemon", socket.silence, "Continue it if it is stopped, wait if it is starting, or else restart it."});
  } else if (!socket.refusal.empty()) {
    findings.push_back({"daemon", socket.refusal, "Close some of your connections, or have the quota raised."});
  } else if (socket.is_private) {
    findings.push_back({"daemon", "no service is installed, so fkq starts a private daemon when it needs one"});
  } else {
    findings.push_back({"socket", fmt::format("{}: {}", socket.path, std::generic_category().message(socket.error)),
                        remedy_for(socket)});
  }
  return findings;
}

}  // namespace fkq
