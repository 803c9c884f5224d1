#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <vector>

#include "collector/control/control_server.hpp"

namespace optap::collector {

/// Takes requests from a folder, which other nodes can reach where they cannot reach the socket.
class MailboxServer {
 public:
  /// It serves nobody if the folder cannot be made.
  explicit MailboxServer(const std::filesystem::path& run_folder);

  /// Returns the new requests. It reads the folder only a few times a second.
  std::vector<ControlServer::Call> serve();

  /// Removes the folder, unless replies wait in it.
  void close();

 private:
  struct Sender;

  std::filesystem::path folder_;
  std::map<std::filesystem::path, std::shared_ptr<Sender>> senders_;
  std::chrono::nanoseconds next_poll_{};
  std::chrono::nanoseconds next_heartbeat_{};
};

}  // namespace optap::collector
