#include "formats/wire/shared_ring.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <boost/interprocess/mapped_region.hpp>
#include <cerrno>
#include <exception>

#include "formats/wire/sampling_block.hpp"
#include "formats/wire/sealed_memfd.hpp"

namespace optap::wire {
namespace {

namespace ipc = boost::interprocess;

/// Shows a descriptor to Boost as something it can map.
struct Mappable {
  int descriptor;

  [[nodiscard]] ipc::mapping_handle_t get_mapping_handle() const {
    return ipc::ipcdetail::mapping_handle_from_file_handle(descriptor);
  }
};

constexpr std::size_t file_bytes(std::size_t capacity_words) {
  return kRingHeaderBytes + (capacity_words * sizeof(Word));
}

bool is_ring_size(std::size_t bytes) {
  const std::size_t words = std::bit_floor(bytes / sizeof(Word));
  return words >= kMinRingWords && words <= kMaxRingWords && bytes == file_bytes(words);
}

}  // namespace

UniqueFd create_ring_file(std::size_t capacity_words) {
  for (;; capacity_words /= 2) {
    UniqueFd file = create_sealed_file("optap-ring", file_bytes(capacity_words));
    if (file || errno != EFBIG || capacity_words <= kMinRingWords) return file;
  }
}

SharedMemory::SharedMemory(const UniqueFd& file, bool (*is_right_size)(std::size_t)) noexcept {
  if (!is_right_size(sealed_size(file).value_or(0))) {
    errno = EINVAL;
    return;
  }
  try {
    region_ = std::make_unique<ipc::mapped_region>(Mappable{file.get()}, ipc::read_write);
    madvise(region_->get_address(), region_->get_size(), MADV_DONTFORK);
  } catch (const std::exception&) {
    errno = ENOMEM;
  }
}

SharedMemory::SharedMemory(SharedMemory&&) noexcept = default;
SharedMemory& SharedMemory::operator=(SharedMemory&&) noexcept = default;
SharedMemory::~SharedMemory() = default;

std::span<Word> SharedMemory::words() const {
  return {static_cast<Word*>(region_->get_address()), region_->get_size() / sizeof(Word)};
}

SharedRing::SharedRing(const UniqueFd& file) noexcept : SharedMemory(file, is_ring_size) {}

RingView SharedRing::view() const {
  return {reinterpret_cast<RingHeader*>(words().data()),
          words().subspan(kRingHeaderBytes / sizeof(Word))};
}

void SharedRing::populate(std::size_t first, std::size_t end) const {
  constexpr int kPopulateWrite = 23;  // Older headers lack it, and kernels before 5.14 refuse it.
  const std::size_t page = ipc::mapped_region::get_page_size();
  const std::size_t offset = file_bytes(first) / page * page;
  madvise(words().data() + (offset / sizeof(Word)), file_bytes(end) - offset, kPopulateWrite);
}

void SharedRing::discard() const {
  // The call takes whole pages only, and on aarch64 the header's may be of 64 KiB.
  const std::size_t kept = std::max(kRingHeaderBytes, ipc::mapped_region::get_page_size());
  const std::span<Word> records = words().subspan(kept / sizeof(Word));
  madvise(records.data(), records.size_bytes(), MADV_REMOVE);
}

SharedControl::SharedControl(const UniqueFd& file) noexcept
    : SharedMemory(file, [](std::size_t bytes) { return bytes == kControlBytes; }) {}

SharedSampling::SharedSampling(const UniqueFd& file) noexcept
    : SharedMemory(file, [](std::size_t bytes) { return bytes == sizeof(SamplingBlock); }) {}

}  // namespace optap::wire
