#include "preload/stacks/native_mappings.hpp"

#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "formats/wire/sealed_memfd.hpp"
#include "preload/base/loaded_objects.hpp"
#include "preload/transport/per_thread.hpp"

namespace optap::preload::native {
namespace {

struct Mapping {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  std::uintptr_t shift = 0;
  std::string path;
  std::string build_id;
};

/// One thread's, so that it needs no lock.
struct Mappings {
  static std::unique_ptr<Mappings> create() { return std::make_unique<Mappings>(); }

  std::uint32_t epoch = 0;
  std::map<std::uintptr_t, Mapping> by_end;
};
using MappingThreads = PerThread<Mappings, Mappings::create>;

constinit bool has_threads = false;
constinit std::uintptr_t our_begin = 0;
constinit std::uintptr_t our_end = 0;

std::string build_id_in(const char* notes, std::size_t size, std::size_t alignment) {
  const auto padded = [alignment](std::size_t bytes) {
    return (bytes + alignment - 1) / alignment * alignment;
  };
  for (std::size_t at = 0; at + sizeof(ElfW(Nhdr)) <= size;) {
    ElfW(Nhdr) note{};
    std::memcpy(&note, notes + at, sizeof note);
    const std::size_t content = padded(at + sizeof note + note.n_namesz);
    if (content + note.n_descsz > size) break;
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof "GNU")
      return wire::hexadecimal({notes + content, note.n_descsz});
    at = padded(content + note.n_descsz);
  }
  return "";
}

Mapping mapping_of(const dl_phdr_info& object) {
  Mapping mapping{.begin = UINTPTR_MAX, .shift = object.dlpi_addr, .path = object.dlpi_name};
  for (const auto& part : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
    const std::uintptr_t begin = object.dlpi_addr + part.p_vaddr;
    if (part.p_type == PT_LOAD) {
      mapping.begin = std::min(mapping.begin, begin);
      mapping.end = std::max(mapping.end, begin + part.p_memsz);
    } else if (part.p_type == PT_NOTE && mapping.build_id.empty()) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      mapping.build_id = build_id_in(reinterpret_cast<const char*>(begin), part.p_memsz,
                                     part.p_align == 8 ? 8 : 4);
    }
  }
  return mapping;
}

std::optional<Mapping> find_mapping(std::uintptr_t address) {
  std::optional<Mapping> found;
  find_object([&](const dl_phdr_info& object) {
    if (holds(object, address)) found = mapping_of(object);
    return found.has_value();
  });
  if (!found) return found;
  std::string whole = real_path(found->path.empty() ? "/proc/self/exe" : found->path.c_str());
  if (!whole.empty()) found->path = std::move(whole);
  return found;
}

FrameText frame_in(const Mapping& mapping, std::uintptr_t address) {
  return {.numbers = {.address = address - mapping.shift, .kind = wire::FrameKind::native},
          .file = mapping.path,
          .detail = mapping.build_id};
}

}  // namespace

void start_objects() {
  has_threads = MappingThreads::start();
}

void find_our_object() {
  const Mapping ours =
      find_mapping(reinterpret_cast<std::uintptr_t>(&find_our_object)).value_or(Mapping{});
  our_begin = ours.begin;
  our_end = ours.end;
}

bool is_ours(std::uintptr_t address) {
  return address >= our_begin && address < our_end;
}

FrameText locate(std::uintptr_t address) {
  Mappings none;
  Mappings& known = has_threads ? *MappingThreads::get() : none;
  if (const std::uint32_t now = address_epoch; std::exchange(known.epoch, now) != now)
    known.by_end.clear();
  const auto next = known.by_end.upper_bound(address);
  if (next != known.by_end.end() && next->second.begin <= address)
    return frame_in(next->second, address);
  const std::optional<Mapping> found = find_mapping(address);
  return frame_in(found ? known.by_end[found->end] = *found : Mapping{}, address);
}

}  // namespace optap::preload::native
