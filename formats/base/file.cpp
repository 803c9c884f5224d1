#include "formats/base/file.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace optap::io {
namespace {

std::atomic<bool> is_interrupted = false;

void stop_if_interrupted() {
  if (is_interrupted) throw std::system_error(std::make_error_code(std::errc::interrupted));
}

}  // namespace

void interrupt_files() {
  is_interrupted = true;
}

File::File(const std::filesystem::path& path, int flags, std::string_view verb)
    : path_(path), descriptor_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {
  if (!descriptor_) fail(verb);
}

// Opening a pipe that stands where a file should must not hang.
File File::open_to_read(const std::filesystem::path& path) {
  return {path, O_RDONLY | O_NONBLOCK, "open"};
}

File File::create(const std::filesystem::path& path) {
  return {path, O_WRONLY | O_CREAT | O_EXCL, "create"};
}

void File::write(std::string_view bytes) {
  while (!bytes.empty()) {
    stop_if_interrupted();
    const ssize_t written = ::write(descriptor_.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail("write");
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

std::string File::read(std::size_t size) {
  std::string bytes(size, '\0');
  bytes.resize(read_into(bytes));
  return bytes;
}

std::size_t File::read_into(std::span<char> bytes) {
  std::size_t filled = 0;
  while (filled < bytes.size()) {
    stop_if_interrupted();
    const ssize_t got = ::read(descriptor_.get(), &bytes[filled], bytes.size() - filled);
    if (got == 0) break;
    if (got < 0 && errno != EINTR) fail("read");
    if (got > 0) filled += static_cast<std::size_t>(got);
  }
  return filled;
}

void File::reserve(std::uint64_t bytes) {
  fallocate(descriptor_.get(), FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(bytes));
}

void File::fail(std::string_view verb) const {
  const int error = errno;
  throw std::system_error(error, std::generic_category(),
                          fmt::format("cannot {} {}", verb, path_.string()));
}

TemporaryFolder::TemporaryFolder(const std::filesystem::path& within) {
  std::string name = (within / "optap-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) {
    const int error = errno;
    throw std::system_error(error, std::generic_category(), "cannot make " + name);
  }
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void make_folders(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) throw std::system_error(error, "cannot make the folder " + path.string());
}

}  // namespace optap::io
