#include "worker.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <stdexcept>
#include <system_error>

namespace bench {
namespace {

struct WorkerProgram {
  std::string file;
  /// The variables that keep it to AVX2.
  std::vector<std::string> avx2 = {};
  /// The variables that it always gets.
  std::vector<std::string> variables = {};
};

const WorkerProgram& program_of(const std::string& library) {
  static const std::vector<std::string> torch_avx2 = {"ATEN_CPU_CAPABILITY=avx2", "MKL_ENABLE_INSTRUCTIONS=AVX2",
                                                      "ONEDNN_MAX_CPU_ISA=AVX2"};
  static const std::map<std::string, WorkerProgram> programs = {
      {"Kiln", {"./worker_kiln", {"KILN_INSTRUCTION_SET=AVX2"}}},
      {"libtorch", {"./worker_libtorch", torch_avx2}},
      // OpenMP's threads must not spin while OpenBLAS's need the cores.
      {"libtorch on Kiln's LAPACK",
       {"./worker_libtorch", {}, {"LD_PRELOAD=" KILN_BENCH_LAPACK, "OMP_WAIT_POLICY=passive"}}},
      {"oneDNN", {"./worker_onednn", {"ONEDNN_MAX_CPU_ISA=AVX2"}}},
      {"OpenBLAS", {"./worker_openblas", {"OPENBLAS_CORETYPE=Haswell"}}},
      {"Eigen", {"./worker_eigen"}},
      {"a plain loop", {"./worker_loops"}},
      {"JAX", {"worker_jax.py", {"XLA_FLAGS=--xla_cpu_max_isa=AVX2"}}},
      {"torch.compile", {"worker_inductor.py", torch_avx2}},
      {"PyTorch", {"worker_pytorch.py", torch_avx2}},
      {"OpenVINO", {"worker_openvino.py"}},
      {"NumPy", {"worker_numpy.py"}},
      {"SciPy", {"worker_scipy.py"}},
      {"ggml", {"./worker_ggml"}},
      {"llama.cpp", {"./worker_llama"}},
      {"ONNX Runtime", {"./worker_onnxruntime"}},
  };
  return programs.at(library);
}

std::vector<std::string> command_of(const std::string& library, const WorkerSettings& settings) {
  const WorkerProgram& program = program_of(library);
  std::vector<std::string> command = {"env", "-uOPENBLAS_CORETYPE", "-uOPENBLAS_L2_SIZE", "-uGLIBC_TUNABLES"};
  command.insert(command.end(), {"ORT_DISABLE_TELEMETRY=1", "HF_HUB_OFFLINE=1"});
  // libtorch takes each large tensor from malloc, and is several times faster this way.
  if (settings.fast_malloc && library != "Kiln") {
    command.emplace_back(
        "GLIBC_TUNABLES=glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=8000000000:glibc.malloc.hugetlb=1");
  }
  command.insert(command.end(), program.variables.begin(), program.variables.end());
  if (settings.avx2) command.insert(command.end(), program.avx2.begin(), program.avx2.end());
  if (runs_in_python(library)) {
    // The options keep out the user's own packages and PYTHONPATH, and leave no bytecode in the checkout.
    command.insert(command.end(), {KILN_BENCH_CACHE "/compilers/bin/python", "-sEB",
                                   KILN_BENCH_SCRIPTS "/" + program.file, std::to_string(settings.threads)});
  } else {
    command.push_back(program.file);
  }
  return command;
}

}  // namespace

bool can_limit_instructions(const std::string& library) { return !program_of(library).avx2.empty(); }

bool runs_in_python(const std::string& library) { return program_of(library).file.ends_with(".py"); }

Worker::Worker(const Peer& peer, const WorkerSettings& settings) : name_(peer.name()) {
  const std::filesystem::path folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  std::vector<std::string> command = command_of(peer.library, settings);
  std::vector<char*> arguments(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();

  int ends[2];
  process_ = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? fork() : -1;
  if (process_ < 0) {
    throw std::system_error(errno, std::generic_category(), "starting " + name_);
  }
  if (process_ == 0) {
    // A stopped process would not see the channel close.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(ends[1], worker_descriptor);
    fcntl(worker_descriptor, F_SETFD, 0);
    if (chdir(folder.c_str()) == 0) execvp(arguments[0], arguments.data());
    _exit(EXIT_FAILURE);
  }
  close(ends[1]);
  descriptor_ = ends[0];
}

Worker::~Worker() {
  kill(process_, SIGKILL);
  waitpid(process_, nullptr, 0);
  close(descriptor_);
}

Reply Worker::ask(const Request& request) const try {
  kill(process_, SIGCONT);
  send(descriptor_, request);
  Reply reply = receive_reply(descriptor_);
  kill(process_, SIGSTOP);
  siginfo_t change = {};
  waitid(P_PID, process_, &change, WSTOPPED | WEXITED | WNOWAIT);
  if (!reply.error.empty()) throw std::runtime_error(reply.error);
  return reply;
} catch (const std::exception& error) {
  siginfo_t end = {};
  waitid(P_PID, process_, &end, WEXITED | WNOHANG | WNOWAIT);
  const std::string cause =
      end.si_pid == 0 ? ""
                      : (end.si_code == CLD_EXITED ? " with status " : " by signal ") + std::to_string(end.si_status);
  throw std::runtime_error(name_ + ": " + error.what() + cause);
}

}  // namespace bench
