#include "collector/control/control_server.hpp"

#include <fmt/format.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "formats/wire/handshake.hpp"

namespace optap::collector {
namespace {

constexpr std::size_t kMostServed = 64;
constexpr std::chrono::seconds kClientTimeout{5};

}  // namespace

ControlServer::ControlServer(std::string name, uid_t owner)
    : name_(std::move(name)), owner_(owner), socket_(wire::listen_at(name_)) {
  if (!socket_)
    throw std::system_error(errno, std::generic_category(), "cannot open the collector's socket");
}

void ControlServer::watch(std::vector<pollfd>& watched) const {
  watched.push_back({socket_.get(), POLLIN, 0});
  for (const auto& caller : callers_) {
    const int events =
        (caller->has_stopped_writing ? 0 : POLLIN) | (caller->unsent.empty() ? 0 : POLLOUT);
    if (events != 0) watched.push_back({caller->link.get(), static_cast<short>(events), 0});
  }
}

std::vector<ControlServer::Call> ControlServer::serve() {
  const std::chrono::nanoseconds now = wire::monotonic_now();
  for (std::size_t left = kMostServed; left > 0; --left) {
    auto caller = std::make_shared<Caller>();
    caller->link =
        wire::UniqueFd(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!caller->link) break;
    caller->deadline = now + kClientTimeout;
    // Refused clients get their answer at once, and use no slot.
    if (!wire::trusted_peer(caller->link.get(), owner_)) {
      caller->reply(control::Refusal{std::string(control::kNotYours)});
    } else if (callers_.size() == kMostServed) {
      caller->reply(control::Refusal{
          fmt::format("the job has {} requests already; try again later", kMostServed)});
    } else {
      callers_.push_back(std::move(caller));
    }
  }

  std::vector<Call> calls;
  std::erase_if(callers_, [&](const std::shared_ptr<Caller>& caller) {
    if (auto request = caller->read()) calls.push_back({std::move(*request), caller});
    if (!caller->has_asked && now > caller->deadline)
      caller->reply(control::Refusal{"no request arrived in time"});
    caller->write();
    return caller->is_answered && (caller->unsent.empty() || now > caller->deadline);
  });
  return calls;
}

void ControlServer::Caller::reply(control::Reply reply) {
  if (is_answered) return;
  is_answered = control::is_final(reply);
  deadline = wire::monotonic_now() + kClientTimeout;
  unsent.push_back(control::encode(std::move(reply)));
  write();
}

std::optional<control::Request> ControlServer::Caller::read() {
  if (has_stopped_writing) return std::nullopt;
  std::string bytes(control::kMaxMessageBytes + 1, '\0');
  const ssize_t size = recv(link.get(), bytes.data(), bytes.size(), 0);
  if (size < 0 && errno == EAGAIN) return std::nullopt;
  has_stopped_writing = size <= 0 || has_asked;
  if (std::exchange(has_asked, true)) return std::nullopt;
  try {
    bytes.resize(static_cast<std::size_t>(std::max<ssize_t>(size, 0)));
    return control::decode_request(bytes);
  } catch (const std::runtime_error& error) {
    reply(control::refusal_of_request(error));
    return std::nullopt;
  }
}

void ControlServer::Caller::write() {
  for (; !unsent.empty(); unsent.pop_front()) {
    const std::string& next = unsent.front();
    if (send(link.get(), next.data(), next.size(), MSG_NOSIGNAL) < 0 && errno == EAGAIN) return;
  }
}

}  // namespace optap::collector
