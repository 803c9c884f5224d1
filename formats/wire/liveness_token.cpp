#include "formats/wire/liveness_token.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "formats/wire/sealed_memfd.hpp"

namespace optap::wire {

Descriptor hold_lifeline(Lifeline*& lifeline) {
  Descriptor file = create_memory_file("optap-lifeline", sizeof(Lifeline));
  if (!file) return {};
  void* const memory = mmap(lifeline, sizeof(Lifeline), PROT_READ | PROT_WRITE,
                            MAP_SHARED | (lifeline != nullptr ? MAP_FIXED : 0), file.get(), 0);
  if (memory == MAP_FAILED) return {};
  lifeline = static_cast<Lifeline*>(memory);
  return file;
}

void release_lifeline(Lifeline* lifeline) {
  static_cast<void>(mmap(lifeline, sizeof(Lifeline), PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
}

std::uint8_t reports_on(const Descriptor& lifeline) {
  std::uint8_t bits = 0;
  return pread(lifeline.get(), &bits, sizeof bits, 0) > 0 ? bits : 0;
}

bool is_held(const Descriptor& lifeline) {
  return fcntl(lifeline.get(), F_ADD_SEALS, F_SEAL_WRITE) != 0 && errno == EBUSY;
}

}  // namespace optap::wire
