#include "formats/wire/liveness_token.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "formats/wire/sealed_memfd.hpp"

namespace optap::wire {

UniqueFd hold_token(LivenessToken*& token) {
  UniqueFd file = create_memory_file("optap-liveness", sizeof(LivenessToken));
  if (!file) return {};
  void* const memory = mmap(token, sizeof(LivenessToken), PROT_READ | PROT_WRITE,
                            MAP_SHARED | (token != nullptr ? MAP_FIXED : 0), file.get(), 0);
  if (memory == MAP_FAILED) return {};
  token = static_cast<LivenessToken*>(memory);
  return file;
}

void release_token(LivenessToken* token) {
  // NOLINTNEXTLINE(*-unused-return-value): if it fails, the token lasts until the process ends.
  static_cast<void>(mmap(token, sizeof(LivenessToken), PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
}

std::uint8_t reports_on(const UniqueFd& token) {
  std::uint8_t bits = 0;
  return pread(token.get(), &bits, sizeof bits, 0) > 0 ? bits : 0;
}

bool is_held(const UniqueFd& token) {
  return fcntl(token.get(), F_ADD_SEALS, F_SEAL_WRITE) != 0 && errno == EBUSY;
}

}  // namespace optap::wire
