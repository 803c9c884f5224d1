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

/// Whoever has asked for something, and waits for the replies.
class Client {
 public:
  virtual ~Client() = default;

  virtual void reply(control::Reply reply) = 0;
  /// Whether it has gone, or wants its window to end now.
  [[nodiscard]] virtual bool has_withdrawn() const = 0;
};

/// The socket that takes requests. No caller can make it wait.
class ControlServer {
 public:
  struct Call {
    control::Request request;
    std::shared_ptr<Client> client;
  };

  /// It serves this user, root and `owner`.
  ControlServer(std::string name, uid_t owner);

  [[nodiscard]] const std::string& name() const { return name_; }

  /// Adds what it waits for.
  void watch(std::vector<pollfd>& watched) const;

  /// Sends what it can, and returns the requests that have come.
  std::vector<Call> serve();

  [[nodiscard]] bool has_callers() const { return !callers_.empty(); }

  /// Later callers find nobody there.
  void close() { socket_ = {}; }

 private:
  struct Caller final : Client {
    void reply(control::Reply reply) override;
    [[nodiscard]] bool has_withdrawn() const override { return is_silent; }

    std::optional<control::Request> read();
    void write();

    wire::UniqueFd link;
    /// While it has yet to ask, or to take its replies.
    std::chrono::nanoseconds deadline{};
    bool has_asked = false;
    bool is_silent = false;  ///< It will write no more.
    bool is_answered = false;
    std::deque<std::string> unsent;
  };

  std::string name_;
  uid_t owner_;
  wire::UniqueFd socket_;
  std::vector<std::shared_ptr<Caller>> callers_;
};

}  // namespace optap::collector
