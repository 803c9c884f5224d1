#include "preload/core/connection.hpp"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "formats/wire/parcel.hpp"
#include "preload/core/warn.hpp"

namespace optap::preload {
namespace {

// All of this is first used before our constructors run, and still while the job exits.
constinit const wire::Session* session = nullptr;
constinit wire::Ticks process_start;
constinit std::atomic<std::uint32_t> rings_made{0};
constinit std::atomic<bool> warned{false};
/// A mapping of the first ring that stays when its thread goes.
constinit std::atomic<wire::SharedRing*> first_ring{nullptr};

/// Returns 0, or the errno of the step that failed.
int send_hello(wire::Hello& hello, const wire::Descriptor& file) {
  const wire::Descriptor link(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const wire::SocketAddress address(*find_session());
  if (!link || connect(link.get(), address.get(), address.length) != 0) return errno;
  if (!wire::trusted_peer(link.get())) return EPERM;

  wire::HelloEnvelope envelope(hello);
  if (file) {
    const int number = file.get();
    cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.message);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof number);
    std::memcpy(CMSG_DATA(rights), &number, sizeof number);
  } else {
    envelope.message.msg_controllen = 0;
  }
  return sendmsg(link.get(), &envelope.message, MSG_NOSIGNAL) < 0 ? errno : 0;
}

wire::Hello introduction(wire::Enclosure enclosure) {
  wire::Hello hello{.enclosure = enclosure,
                    .process_start = process_start,
                    .pid = getpid(),
                    .parent_pid = getppid(),
                    .tid = static_cast<std::int32_t>(syscall(SYS_gettid))};
  prctl(PR_GET_NAME, hello.thread_name.bytes.data());
  hello.program.assign(program_invocation_short_name);
  return hello;
}

void warn_once(std::string_view what, int error) {
  if (warned.exchange(true)) return;
  std::array<char, 128> buffer{};
  warn({what, " (", strerror_r(error, buffer.data(), buffer.size()), "); the job runs on, and ",
        program_invocation_short_name, " is not traced in full"});
}

}  // namespace

const wire::Session* find_session() {
  static constinit bool looked = false;
  if (!looked && environ != nullptr) {
    looked = true;
    const char* const text = std::getenv(wire::kSessionVariable);
    if (auto given = wire::parse_session(text != nullptr ? text : ""))
      session = new wire::Session(std::move(*given));
  }
  return session;
}

void begin_process() {
  first_ring = nullptr;
  process_start = wire::read_ticks(find_session()->tick_source);
}

std::optional<HandedRing> hand_over_ring() {
  wire::Hello hello = introduction(wire::Enclosure::ring);
  hello.ring = ++rings_made;

  wire::Descriptor file = wire::create_ring_file(wire::kMaxRingWords);
  if (!file) hello.ring_error = errno;
  wire::SharedRing memory(file);
  if (file && !memory) {
    hello.ring_error = errno;
    file = {};
  }

  if (const int error = send_hello(hello, file)) {
    warn_once("cannot reach the collector", error);
    if (const wire::SharedRing* const first = first_ring) ++first->view().header->unreached_threads;
    return std::nullopt;
  }
  if (!memory) {
    warn_once("cannot make a ring in shared memory", hello.ring_error);
    return std::nullopt;
  }
  if (first_ring == nullptr) {
    auto lasting = std::make_unique<wire::SharedRing>(file);
    if (*lasting) first_ring = lasting.release();
  }
  return HandedRing{std::move(memory), hello.ring};
}

int hand_over_file(wire::Enclosure enclosure, std::string_view bytes) {
  wire::Hello hello = introduction(enclosure);
  const wire::Descriptor file = wire::pack(bytes);
  return file ? send_hello(hello, file) : errno;
}

}  // namespace optap::preload
