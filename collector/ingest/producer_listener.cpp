#include "collector/ingest/producer_listener.hpp"

#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "formats/wire/liveness_token.hpp"
#include "formats/wire/sealed_memfd.hpp"

namespace optap::collector {
namespace {

/// Calls beyond this many wait in the socket's queue, where they cost no descriptor.
constexpr std::size_t kMaxCallers = 256;

/// More than its queue holds, so that one turn empties it.
constexpr int kMostAtOnce = 1024;

wire::Descriptor enclosed_file(wire::HelloEnvelope& envelope) {
  const cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.message);
  int number = -1;
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS &&
      rights->cmsg_len >= CMSG_LEN(sizeof number)) {
    std::memcpy(&number, CMSG_DATA(rights), sizeof number);
  }
  return wire::Descriptor(number);
}

}  // namespace

bool Listener::receive(const Caller& caller, std::vector<Arrival>& arrivals) {
  wire::Hello hello;
  wire::HelloEnvelope envelope(hello);
  const ssize_t size = recvmsg(caller.link.get(), &envelope.message, MSG_CMSG_CLOEXEC | MSG_TRUNC);
  if (size <= 0) return size == 0 || errno != EAGAIN;

  wire::Descriptor file = enclosed_file(envelope);
  if (size != sizeof(wire::Hello) || hello.version != wire::kProtocolVersion || hello.pid < 0 ||
      hello.parent_pid < 0 || hello.tid < 0) {
    on_mishap_(
        fmt::format("process {} is not traced: it has another optap's library loaded", caller.pid));
  } else if (hello.enclosure == wire::Enclosure::control) {
    if (wire::SharedControl control(file); control)
      arrivals.push_back({hello, caller.pid, std::move(control)});
  } else if (hello.enclosure == wire::Enclosure::lifeline) {
    if (check_lifeline(file)) lifelines_.push_back(std::move(file));
  } else if (hello.enclosure == wire::Enclosure::out_of_memory) {
    on_mishap_(fmt::format("process {} ran out of memory; its later ops are missing", caller.pid));
  } else if (hello.enclosure == wire::Enclosure::inner_launcher) {
    on_mishap_("the job started another optap, and what ran under that is in its capture alone");
  } else if (hello.enclosure != wire::Enclosure::ring) {
    // One that is lost here shows as missing when the capture is read.
    if (const auto bytes = wire::unpack(file)) on_parcel_(hello.enclosure, *bytes);
  } else if (wire::SharedRing memory(file); memory) {
    arrivals.push_back({hello, caller.pid, std::move(memory)});
  } else {
    // The kernel cuts off a descriptor that this process has no number left for.
    const int own_error = (envelope.message.msg_flags & MSG_CTRUNC) != 0 ? EMFILE : errno;
    const int error = hello.ring_error != 0 ? hello.ring_error : own_error;
    on_mishap_(fmt::format("thread {} of process {} is not traced: it has no ring ({})", hello.tid,
                           hello.pid, std::generic_category().message(error)));
  }
  return true;
}

std::string name_of_socket(const wire::Descriptor& socket) {
  sockaddr_un address{};
  socklen_t length = sizeof address - 1;
  if (getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &length) != 0)
    throw std::system_error(errno, std::generic_category(), "the collector was given no socket");
  return &address.sun_path[1];
}

Listener::Listener(wire::Descriptor socket, uid_t owner, MishapHandler on_mishap,
                   ParcelHandler on_parcel)
    : on_mishap_(std::move(on_mishap)),
      on_parcel_(std::move(on_parcel)),
      socket_(std::move(socket)),
      owner_(owner) {
  if (!socket_) {
    throw std::system_error(errno, std::generic_category(), "cannot open the collector's socket");
  }
}

void Listener::close() {
  socket_ = {};
  check_lifelines();
}

bool Listener::has_lifelines() const {
  return std::ranges::any_of(lifelines_, wire::is_held);
}

void Listener::check_lifelines() {
  std::erase_if(lifelines_, [this](const auto& lifeline) { return !check_lifeline(lifeline); });
}

bool Listener::check_lifeline(const wire::Descriptor& lifeline) {
  const bool is_held = wire::is_held(lifeline);  // First, so that no report can follow the last.
  const auto has = [reports = wire::reports_on(lifeline)](wire::Untraced cause) {
    return (reports & static_cast<std::uint8_t>(cause)) != 0;
  };
  if (has(wire::Untraced::sandboxed)) {
    on_mishap_(
        "a process or thread of the job went untraced, since its seccomp filter forbids system "
        "calls that optap needs");
  }
  if (has(wire::Untraced::unreached))
    on_mishap_("a process of the job could not reach the collector, and went untraced");
  return is_held;
}

std::vector<Arrival> Listener::take_arrivals() {
  std::vector<Arrival> arrivals;
  const auto heard = [&](const Caller& caller) { return receive(caller, arrivals); };
  std::erase_if(callers_, heard);
  // Asking is much cheaper than an accept that finds nobody.
  pollfd calling{socket_.get(), POLLIN, 0};
  if (poll(&calling, 1, 0) == 0) return arrivals;
  for (int taken = 0; taken < kMostAtOnce && callers_.size() < kMaxCallers; ++taken) {
    Caller caller{
        wire::Descriptor(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK))};
    if (!caller.link) break;
    const std::optional<ucred> peer = wire::trusted_peer(caller.link.get(), owner_);
    if (!peer) {
      on_mishap_("a process of another user was turned away, and is not traced");
      continue;
    }
    caller.pid = peer->pid;
    if (!heard(caller)) callers_.push_back(std::move(caller));
  }
  return arrivals;
}

}  // namespace optap::collector
