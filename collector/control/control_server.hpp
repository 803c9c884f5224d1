#pragma once

#include <poll.h>
#include <sys/types.h>

#include <chrono>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/control/messages.hpp"
#include "formats/wire/unique_fd.hpp"

namespace optap::collector {

/// A client has sent a request, and waits for the replies.
class Client {
 public:
  virtual ~Client() = default;

  virtual void reply(control::Reply reply) = 0;
  /// Returns true if the client has gone, or wants its window to end now.
  [[nodiscard]] virtual bool has_withdrawn() const = 0;
};

/// Accepts the requests of `optap trigger` and `optap ps` on an abstract socket. The collector owns
/// it and polls it on its only thread, so no call here ever blocks.
class ControlServer {
 public:
  struct Call {
    control::Request request;
    std::shared_ptr<Client> client;
  };

  /// It serves this user, root and `owner`.
  ControlServer(std::string name, uid_t owner);

  [[nodiscard]] const std::string& name() const { return name_; }

  /// Appends the descriptors that the collector must poll.
  void watch(std::vector<pollfd>& watched) const;

  /// Sends what it can, and returns the requests that have come.
  std::vector<Call> serve();

  [[nodiscard]] bool has_callers() const { return !callers_.empty(); }

  /// Refuses all later connections.
  void close() { socket_ = {}; }

 private:
  struct Caller final : Client {
    void reply(control::Reply reply) override;
    [[nodiscard]] bool has_withdrawn() const override { return has_stopped_writing; }

    std::optional<control::Request> read();
    void write();

    wire::UniqueFd link;
    /// The client must send its request, or take its replies, by this time.
    std::chrono::nanoseconds deadline{};
    bool has_asked = false;
    bool has_stopped_writing = false;
    bool is_answered = false;
    std::deque<std::string> unsent;
  };

  std::string name_;
  uid_t owner_;
  wire::UniqueFd socket_;
  std::vector<std::shared_ptr<Caller>> callers_;
};

}  // namespace optap::collector
