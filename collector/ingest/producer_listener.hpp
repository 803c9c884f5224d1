#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "collector/ingest/ring_merger.hpp"
#include "formats/wire/handshake.hpp"
#include "formats/wire/shared_ring.hpp"
#include "formats/wire/unique_fd.hpp"

namespace optap::collector {

/// A thread that has handed over its ring, or a process its control block.
struct Arrival {
  wire::Hello hello;
  pid_t pid = 0;  ///< As this process sees it, which in a container is not as the job does.
  std::variant<wire::SharedRing, wire::SharedControl> memory;
};

using ParcelHandler = std::function<void(wire::Enclosure, std::string_view bytes)>;

/// In the abstract namespace.
std::string name_of_socket(const wire::Descriptor& socket);

/// The socket that the threads of a job call at.
class Listener {
 public:
  /// It accepts this user, root and `owner`. If `socket` is empty, it throws what errno says.
  Listener(wire::Descriptor socket, uid_t owner, MishapHandler on_mishap, ParcelHandler on_parcel);

  /// Readable when a thread is calling.
  [[nodiscard]] int descriptor() const { return socket_.get(); }

  /// Later callers are refused, and so say that they are not traced.
  void close();

  /// All that have sent their message, in the order in which they called. Never waits.
  std::vector<Arrival> take_arrivals();

  /// Whether a process that has called, or any fork of one, is still there.
  [[nodiscard]] bool has_lifelines() const;
  /// Passes on what those processes report, and forgets the ones that have gone.
  void check_lifelines();

 private:
  struct Caller {
    wire::Descriptor link;
    pid_t pid = 0;
  };

  /// Returns false if the caller has yet to speak.
  bool receive(const Caller& caller, std::vector<Arrival>& arrivals);

  /// Returns whether it is still held.
  bool check_lifeline(const wire::Descriptor& lifeline);

  MishapHandler on_mishap_;
  ParcelHandler on_parcel_;
  wire::Descriptor socket_;
  uid_t owner_;
  std::vector<Caller> callers_;
  std::vector<wire::Descriptor> lifelines_;
};

}  // namespace optap::collector
