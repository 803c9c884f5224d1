#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "formats/control/messages.hpp"

namespace optap::tools {

/// This error is final, so callers do not retry.
class Refused : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A collector is reached by its socket or through its run's folder.
struct Address {
  std::string socket;
  std::filesystem::path run_folder;  ///< It is empty if the collector was found by its socket.
};

/// Sends one request to a collector, and receives its replies. It is not thread-safe.
class ControlClient {
 public:
  /// Uses the socket if that is on this machine, and else the run's folder. Returns null if the
  /// collector has gone, and throws if it is another user's.
  static std::unique_ptr<ControlClient> start(const Address& address,
                                              const control::Request& request);

  virtual ~ControlClient() = default;

  /// The descriptor is readable when `receive` is worth calling.
  [[nodiscard]] virtual int descriptor() const = 0;

  /// This never blocks. A collector that has died gives a `Refusal`.
  virtual std::optional<control::Reply> receive() = 0;

  /// Ends the window now.
  virtual void withdraw() = 0;

  [[nodiscard]] virtual std::string job_name() const = 0;
};

}  // namespace optap::tools
