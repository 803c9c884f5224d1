/// Records NVTX ranges as user ranges. NVTX calls whichever library NVTX_INJECTION64_PATH names,
/// so this needs neither CUPTI nor a driver, and the ranges nest exactly with the ops.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <string>
#include <vector>

#include "preload/base/utf8.hpp"
#include "preload/session/control_thread.hpp"
#include "preload/session/data_source.hpp"
#include "preload/sources/python/stack_reader.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload {
namespace {

constexpr std::size_t kLongestName = 4096;
/// For a range that was not recorded. No ring has the number 0.
constexpr wire::OpKey kNoRange{.ring = 0, .ordinal = 1};

/// A domain or a registered string is a std::string of ours, which is never freed.
std::string_view text_behind(const void* handle) {
  return handle != nullptr ? *static_cast<const std::string*>(handle) : std::string_view();
}

std::string text_of(const char* message) {
  return message != nullptr ? message : "";
}

std::string text_of(const wchar_t* message) {
  std::string text;
  for (; message != nullptr && *message != 0; ++message)
    append_utf8(text, static_cast<std::uint32_t>(*message));
  return text;
}

std::string text_of(const nvtxEventAttributes_t* event) {
  switch (event != nullptr ? event->messageType : NVTX_MESSAGE_UNKNOWN) {
    case NVTX_MESSAGE_TYPE_ASCII:
      return text_of(event->message.ascii);
    case NVTX_MESSAGE_TYPE_UNICODE:
      return text_of(event->message.unicode);
    case NVTX_MESSAGE_TYPE_REGISTERED:
      return std::string(text_behind(event->message.registered));
    default:
      return "";
  }
}

class NvtxThread {
 public:
  explicit NvtxThread(std::shared_ptr<ThreadRing> ring) : ring_(std::move(ring)) {}

  wire::OpKey begin(std::string_view domain, std::string name, bool async) {
    if (!domain.empty()) name = std::string(domain) + ':' + name;
    if (name.size() > kLongestName) name.replace(kLongestName, std::string::npos, "...");
    if (ring_->writer.put(wire::RecordKind::begin,
                          wire::BeginRecord{.header = {.scope = wire::kUserScope, .async = async},
                                            .stack = stacks_.current()},
                          name)) {
      return ring_->count_begin();
    }
    ring_->writer.drop(wire::Dropped::op);
    return kNoRange;
  }

  void end(wire::OpKey range) {
    RingWriter& ring = ring_->writer;
    if (range.ring == 0 || ring.put(wire::RecordKind::end, wire::EndRecord{.op = range})) return;
    ring.write_bare_end(ring.now(), range, wire::Coverage::complete);
  }

  /// These two return the range's depth in its domain, as NVTX asks.
  int push(std::string_view domain, std::string name) {
    const int depth = depth_in(domain);
    pushed_.push_back({domain, begin(domain, std::move(name), false)});
    return depth;
  }

  int pop(std::string_view domain) {
    const auto last = std::ranges::find(pushed_.rbegin(), pushed_.rend(), domain, &Pushed::domain);
    if (last == pushed_.rend()) return -1;
    stacks_.write_sighting();
    end(last->key);
    pushed_.erase(last.base() - 1);
    return depth_in(domain);
  }

 private:
  struct Pushed {
    std::string_view domain;
    wire::OpKey key;
  };

  [[nodiscard]] int depth_in(std::string_view domain) const {
    return static_cast<int>(std::ranges::count(pushed_, domain, &Pushed::domain));
  }

  std::shared_ptr<ThreadRing> ring_;
  StackReader& stacks_ = StackReader::of(*ring_);
  std::vector<Pushed> pushed_;
};
using Threads = SourceThreads<NvtxThread>;

template <class Message>
void mark_in(nvtxDomainHandle_t domain, Message message) {
  if (NvtxThread* const thread = Threads::get())
    thread->end(thread->begin(text_behind(domain), text_of(message), false));
}

template <class Message>
nvtxRangeId_t start_in(nvtxDomainHandle_t domain, Message message) {
  NvtxThread* const thread = Threads::get();
  return std::bit_cast<nvtxRangeId_t>(
      thread != nullptr ? thread->begin(text_behind(domain), text_of(message), true) : kNoRange);
}

void end_in(nvtxDomainHandle_t /*domain*/, nvtxRangeId_t range) {
  if (NvtxThread* const thread = Threads::get()) thread->end(std::bit_cast<wire::OpKey>(range));
}

template <class Message>
int push_in(nvtxDomainHandle_t domain, Message message) {
  NvtxThread* const thread = Threads::get();
  return thread != nullptr ? thread->push(text_behind(domain), text_of(message))
                           : NVTX_NO_PUSH_POP_TRACKING;
}

int pop_in(nvtxDomainHandle_t domain) {
  NvtxThread* const thread = Threads::get();
  return thread != nullptr ? thread->pop(text_behind(domain)) : NVTX_NO_PUSH_POP_TRACKING;
}

template <class Message>
const std::string* keep_in(nvtxDomainHandle_t /*domain*/, Message message) {
  return new std::string(text_of(message));
}

/// The same function, for the calls that name no domain.
template <auto Function, class... Arguments>
auto in_default(Arguments... arguments) {
  return Function(nullptr, arguments...);
}

/// One of the tables of functions that NVTX calls through.
class Table {
 public:
  Table(const NvtxExportTableCallbacks& callbacks, NvtxCallbackModule module) {
    if (callbacks.GetModuleFunctionTable(module, &slots_, &size_) == 0) size_ = 0;
  }

  template <class Function>
  void set(unsigned id, Function* function) const {
    if (id < size_ && slots_[id] != nullptr)
      *slots_[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  }

 private:
  NvtxFunctionTable slots_ = nullptr;
  unsigned size_ = 0;
};

template <class Message>
void set_plain(const Table& table, unsigned mark, unsigned start, unsigned push) {
  table.set(mark, &in_default<mark_in<Message>, Message>);
  table.set(start, &in_default<start_in<Message>, Message>);
  table.set(push, &in_default<push_in<Message>, Message>);
}

void fill_tables(const NvtxExportTableCallbacks& callbacks) {
  using Event = const nvtxEventAttributes_t*;
  const Table plain(callbacks, NVTX_CB_MODULE_CORE);
  set_plain<Event>(plain, NVTX_CBID_CORE_MarkEx, NVTX_CBID_CORE_RangeStartEx,
                   NVTX_CBID_CORE_RangePushEx);
  set_plain<const char*>(plain, NVTX_CBID_CORE_MarkA, NVTX_CBID_CORE_RangeStartA,
                         NVTX_CBID_CORE_RangePushA);
  set_plain<const wchar_t*>(plain, NVTX_CBID_CORE_MarkW, NVTX_CBID_CORE_RangeStartW,
                            NVTX_CBID_CORE_RangePushW);
  plain.set(NVTX_CBID_CORE_RangeEnd, &in_default<end_in, nvtxRangeId_t>);
  plain.set(NVTX_CBID_CORE_RangePop, &in_default<pop_in>);

  const Table domains(callbacks, NVTX_CB_MODULE_CORE2);
  domains.set(NVTX_CBID_CORE2_DomainMarkEx, &mark_in<Event>);
  domains.set(NVTX_CBID_CORE2_DomainRangeStartEx, &start_in<Event>);
  domains.set(NVTX_CBID_CORE2_DomainRangeEnd, &end_in);
  domains.set(NVTX_CBID_CORE2_DomainRangePushEx, &push_in<Event>);
  domains.set(NVTX_CBID_CORE2_DomainRangePop, &pop_in);
  domains.set(NVTX_CBID_CORE2_DomainRegisterStringA, &keep_in<const char*>);
  domains.set(NVTX_CBID_CORE2_DomainRegisterStringW, &keep_in<const wchar_t*>);
  domains.set(NVTX_CBID_CORE2_DomainCreateA, &in_default<keep_in<const char*>, const char*>);
  domains.set(NVTX_CBID_CORE2_DomainCreateW, &in_default<keep_in<const wchar_t*>, const wchar_t*>);
}

}  // namespace
}  // namespace optap::preload

/// Each library that uses NVTX has tables of its own, and calls this at its first use.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] int InitializeInjectionNvtx2(
    NvtxGetExportTableFunc_t find_table) {
  const optap::preload::ErrnoGuard keep_errno;
  const auto* const callbacks =
      static_cast<const NvtxExportTableCallbacks*>(find_table(NVTX_ETID_CALLBACKS));
  if (callbacks == nullptr || !optap::preload::start_tracing() || !optap::preload::Threads::start())
    return 0;
  optap::preload::start_sources(optap::preload::kNvtxLoaded);
  optap::preload::keep_thread();
  optap::preload::fill_tables(*callbacks);
  return 1;
}
