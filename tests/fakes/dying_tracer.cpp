/// Preloaded into `optap attach`, this kills it just before its DIE_AT-th call of ptrace.
#include <dlfcn.h>

#include <csignal>
#include <cstdlib>

extern "C" long ptrace(int request, int thread, void* address, void* data) {
  static const auto real = reinterpret_cast<decltype(&ptrace)>(dlsym(RTLD_NEXT, "ptrace"));
  static long calls_left = std::strtol(std::getenv("DIE_AT"), nullptr, 10);
  if (--calls_left == 0) std::raise(SIGKILL);
  return real(request, thread, address, data);
}
