/// A libtorch program with one thread, which never blocks. It ends at SIGTERM.
#include <ATen/ops/ones.h>

#include <csignal>
#include <cstdio>
#include <exception>

namespace {
volatile std::sig_atomic_t told_to_end = 0;
}

int main() try {
  std::signal(SIGTERM, [](int) { told_to_end = 1; });
  const at::Tensor x = at::ones({64, 256});
  std::puts("ready");
  std::fflush(stdout);
  while (told_to_end == 0) {
    if (x.mm(x.t()).mean().item<float>() != 256) return 1;
  }
  return 0;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
