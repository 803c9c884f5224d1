#include "preload/stacks/native_unwinder.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <ucontext.h>
#include <unistd.h>

#define UNW_LOCAL_ONLY
#include <libunwind.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <utility>

#include "formats/wire/install_paths.hpp"
#include "formats/wire/sealed_memfd.hpp"
#include "preload/base/errno_guard.hpp"
#include "preload/base/loaded_objects.hpp"
#include "preload/base/rundown_guard.hpp"
#include "preload/base/sandbox.hpp"
#include "preload/base/symbol_loader.hpp"
#include "preload/base/wait_until.hpp"
#include "preload/base/warn.hpp"
#include "preload/transport/connection.hpp"
#include "preload/transport/per_thread.hpp"

// The header renames its functions by macros.
#define OPTAP_QUOTED(name) #name
#define OPTAP_SYMBOL(name) OPTAP_QUOTED(name)

namespace optap::preload::native {
namespace {

struct Mapping {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  std::uintptr_t shift = 0;
  std::string path;
  std::string build_id;
};

/// Each thread has its own cache, so that it needs no lock.
struct Mappings {
  static std::unique_ptr<Mappings> create() { return std::make_unique<Mappings>(); }

  std::uint32_t epoch = 0;
  std::map<std::uintptr_t, Mapping> by_end;
};
using MappingThreads = PerThread<Mappings, Mappings::create>;

constinit bool has_mapping_cache = false;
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

void find_our_object() {
  const Mapping ours =
      find_mapping(reinterpret_cast<std::uintptr_t>(&find_our_object)).value_or(Mapping{});
  our_begin = ours.begin;
  our_end = ours.end;
}

bool is_ours(std::uintptr_t address) {
  return address >= our_begin && address < our_end;
}

/// Returns a frame with the object's path, its build id and the address within it, which the
/// collector then names. Code outside any object has only its address.
FrameText locate(std::uintptr_t address) {
  Mappings none;
  Mappings& known = has_mapping_cache ? *MappingThreads::get() : none;
  if (const std::uint32_t now = address_epoch; std::exchange(known.epoch, now) != now)
    known.by_end.clear();
  const auto next = known.by_end.upper_bound(address);
  if (next != known.by_end.end() && next->second.begin <= address)
    return frame_in(next->second, address);
  const std::optional<Mapping> found = find_mapping(address);
  return frame_in(found ? known.by_end[found->end] = *found : Mapping{}, address);
}

/// This leaves room for our own frames, and to notice that there are more.
constexpr std::size_t kMaxAddresses = wire::kKeptFrames + 32;

struct Unwinder {
  decltype(&unw_init_local) init = nullptr;
  decltype(&unw_step) step = nullptr;
  decltype(&unw_get_reg) read_register = nullptr;
};
constinit Unwinder unwinder;
constinit std::atomic<decltype(&unw_backtrace)> backtrace{nullptr};

/// libunwind and the loader have locks that a forked child must not find taken.
constinit RundownGuard forking;
/// Says whether the guard was empty when this thread last closed it.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool forked_cleanly = false;
constinit bool may_be_locked = false;

struct Step {
  std::uintptr_t address = 0;
  std::uintptr_t stack_address = 0;
};

std::vector<Step> walk_slowly() {
  std::vector<Step> steps;
  const auto context = std::make_unique<ucontext_t>();
  const auto cursor = std::make_unique<unw_cursor_t>();
  if (getcontext(context.get()) != 0 ||
      unwinder.init(cursor.get(), reinterpret_cast<unw_context_t*>(context.get())) != 0)
    return steps;
  while (steps.size() < kMaxAddresses && unwinder.step(cursor.get()) > 0) {
    unw_word_t address = 0;
    unw_word_t stack_address = 0;
    unwinder.read_register(cursor.get(), UNW_REG_IP, &address);
    unwinder.read_register(cursor.get(), UNW_REG_SP, &stack_address);
    steps.push_back({address, stack_address});
  }
  return steps;
}

// In the global scope its _Unwind functions would replace those that the job's exceptions use.
void* open_libunwind() {
  constexpr const char* kName = "libunwind.so.8";
  // One that the job has loaded comes first: a second release would call into it.
  void* library = dlopen(kName, RTLD_NOLOAD | RTLD_LAZY);
  if (const std::string ours = own_file(); library == nullptr && !ours.empty())
    library = dlopen(wire::path_of_part(wire::kUnwinderPart, ours).c_str(), RTLD_NOW | RTLD_LOCAL);
  return library != nullptr ? library : dlopen(kName, RTLD_LAZY | RTLD_LOCAL);
}

// libunwind tests an address by writing from it to a pipe. If the job closed the pipe and opened a
// file under its number, those bytes would go into the file. So it gets numbers that are far off.
int open_distant_pipe(int* ends, int flags) {
  constexpr rlim_t kFar = 16'384;
  if (pipe2(ends, flags) != 0) return -1;
  rlimit limit{kFar, kFar};
  getrlimit(RLIMIT_NOFILE, &limit);
  for (int& end : std::span(ends, 2)) {
    const int moved = fcntl(end, F_DUPFD_CLOEXEC, std::min(limit.rlim_cur, kFar) - 2);
    if (moved >= 0) close(std::exchange(end, moved));
  }
  return 0;
}

// libunwind blocks all signals around its locks, so nothing but SIGKILL would end a wait for one.
void reset_unwinder_in_child() {
  forking.reset();
  if (forked_cleanly) return;
  may_be_locked = true;
  if (backtrace.exchange(nullptr) == nullptr) return;
  const ErrnoGuard keep_errno;
  warn({"a thread was stuck in libunwind as the job forked, so the child has no native stacks"});
}

/// Returns why it could not, or "".
std::string load() {
  void* const library = open_libunwind();
  if (library == nullptr) return std::string("install libunwind8 (") + dlerror() + ")";
  Symbols symbols(library);
  decltype(&unw_backtrace) fast_walk = nullptr;
  symbols.require(unwinder.init, OPTAP_SYMBOL(unw_init_local));
  symbols.require(unwinder.step, OPTAP_SYMBOL(unw_step));
  symbols.require(unwinder.read_register, OPTAP_SYMBOL(unw_get_reg));
  symbols.require(fast_walk, "unw_backtrace");
  if (symbols.missing() != nullptr)
    return std::string("install libunwind8 (the libunwind found lacks ") + symbols.missing() + ")";
  redirect_calls(reinterpret_cast<void*>(fast_walk), "pipe2",
                 reinterpret_cast<void*>(open_distant_pipe));
  find_our_object();
  backtrace = fast_walk;
  return "";
}

}  // namespace

void start() {
  static constinit std::uint32_t tried_in = 0;
  if (is_on() || may_be_locked || is_sandboxed() || tried_in == session_number()) return;
  static constinit bool watches_forks = false;
  if (!std::exchange(watches_forks, true)) {
    has_mapping_cache = MappingThreads::start();
    pthread_atfork([] { forked_cleanly = forking.close(); }, [] { forking.open(); },
                   reset_unwinder_in_child);
  }
  // A trigger brings optap's own thread here, while the job's may fork.
  std::string failure;
  const auto load_between_forks = [&] {
    const RundownGuard::Pass pass(forking);
    if (!pass) return false;
    tried_in = session_number();
    failure = load();
    return true;
  };
  if (!wait_until(load_between_forks, std::chrono::seconds(10)))
    failure = "the job never paused from forking";
  if (!failure.empty()) report_stack_failure(std::string(wire::kNoNativeStacks) + failure);
}

void stop(std::string_view reason) {
  if (backtrace.exchange(nullptr) == nullptr) return;
  forking.close();
  forking.open();
  report_stack_failure(std::string(wire::kNoNativeStacks).append(reason));
}

bool is_on() {
  return backtrace != nullptr;
}

void find_addresses(std::vector<void*>& addresses) {
  const ErrnoGuard keep_errno;
  const RundownGuard::Pass pass(forking);
  const auto walk = backtrace.load(std::memory_order_acquire);
  addresses.resize(kMaxAddresses);
  const int count = pass && walk != nullptr ? walk(addresses.data(), kMaxAddresses) : 0;
  addresses.resize(static_cast<std::size_t>(std::max(count, 0)));
}

std::optional<std::vector<FrameText>> describe(std::span<void* const> addresses,
                                               bool with_stack_addresses) {
  const RundownGuard::Pass pass(forking);
  if (!pass) return std::nullopt;
  std::vector<Step> steps;
  if (with_stack_addresses && !addresses.empty()) {
    steps = walk_slowly();
  } else {
    for (const void* const address : addresses)
      steps.push_back({reinterpret_cast<std::uintptr_t>(address)});
  }
  std::vector<FrameText> frames;
  bool is_cut = steps.size() == kMaxAddresses;
  for (const Step& step : steps) {
    if (step.address == 0 || is_ours(step.address)) continue;
    is_cut |= frames.size() == wire::kKeptFrames;
    if (frames.size() == wire::kKeptFrames) break;
    // A return address may belong to the next line, or the next function.
    frames.emplace_back(locate(step.address - 1)).stack_address = step.stack_address;
  }
  if (is_cut) frames.push_back(cut_frame());
  std::ranges::reverse(frames);
  return frames;
}

}  // namespace optap::preload::native
