#include "formats/wire/sealed_memfd.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <cerrno>

namespace optap::wire {
namespace {

constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

}  // namespace

std::string hexadecimal(std::string_view bytes) {
  std::string digits;
  for (const unsigned char byte : bytes) {
    for (const int digit : {byte / 16, byte % 16}) digits += "0123456789abcdef"[digit];
  }
  return digits;
}

std::string content_name(std::string_view bytes) {
  XXH128_canonical_t hash;
  XXH128_canonicalFromHash(&hash, XXH3_128bits(bytes.data(), bytes.size()));
  return hexadecimal({reinterpret_cast<const char*>(hash.digest), sizeof hash.digest});
}

ContentId content_id(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.high64, hash.low64};
}

UniqueFd create_memory_file(const char* name, std::size_t bytes) {
  // Growing a file past `ulimit -f` raises SIGXFSZ, even a file in memory.
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_FSIZE, &limit);
  if (bytes > limit.rlim_cur) {
    errno = EFBIG;
    return {};
  }
  UniqueFd file(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) return {};
  return file;
}

UniqueFd create_sealed_file(const char* name, std::size_t bytes) {
  UniqueFd file = create_memory_file(name, bytes);
  if (!file || fcntl(file.get(), F_ADD_SEALS, kSeals) != 0) return {};
  return file;
}

std::optional<std::size_t> sealed_size(const UniqueFd& file) {
  struct stat status{};
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & kSeals) != kSeals || fstat(file.get(), &status) != 0)
    return std::nullopt;
  return static_cast<std::size_t>(status.st_size);
}

UniqueFd pack(std::string_view bytes) {
  UniqueFd file = create_sealed_file("optap-blob", bytes.size());
  if (!file || write(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) return {};
  return file;
}

std::optional<std::string> unpack(const UniqueFd& file) {
  const std::optional<std::size_t> size = sealed_size(file);
  if (!size || *size > kMaxMemfdBytes) return std::nullopt;
  std::string bytes(*size, '\0');
  if (pread(file.get(), bytes.data(), bytes.size(), 0) != std::ssize(bytes)) return std::nullopt;
  return bytes;
}

}  // namespace optap::wire
