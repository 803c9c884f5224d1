#include "formats/wire/lifeline.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>

namespace optap::wire {

Descriptor hold_lifeline() {
  Descriptor file(memfd_create("optap-lifeline", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || mmap(nullptr, 1, PROT_NONE, MAP_SHARED, file.get(), 0) == MAP_FAILED) return {};
  return file;
}

bool is_held(const Descriptor& lifeline) {
  return fcntl(lifeline.get(), F_ADD_SEALS, F_SEAL_WRITE) != 0 && errno == EBUSY;
}

}  // namespace optap::wire
