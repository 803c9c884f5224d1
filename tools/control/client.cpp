#include "tools/control/client.hpp"

#include <fmt/format.h>
#include <sys/timerfd.h>

#include <cerrno>
#include <deque>
#include <system_error>

#include "collector/host/procfs.hpp"
#include "formats/base/file.hpp"
#include "formats/capture/codec/varint_io.hpp"
#include "formats/control/mailbox.hpp"
#include "formats/wire/handshake.hpp"

namespace optap::tools {
namespace {

namespace fs = std::filesystem;

const control::Refusal kDied{"the collector has died; `optap summary` reads what it stored"};

class SocketClient final : public ControlClient {
 public:
  SocketClient(wire::UniqueFd link, const std::string& request) : link_(std::move(link)) {
    if (geteuid() != 0 && !wire::trusted_peer(link_.get()))
      throw Refused(std::string(control::kNotYours));
    send(link_.get(), request.data(), request.size(), MSG_NOSIGNAL);
  }

  [[nodiscard]] int descriptor() const override { return link_.get(); }

  std::optional<control::Reply> receive() override {
    std::string bytes(control::kMaxMessageBytes, '\0');
    const ssize_t size = recv(link_.get(), bytes.data(), bytes.size(), 0);
    // A collector that refuses without reading the request resets the socket before its reply.
    if (size < 0 && (errno == EAGAIN || errno == ECONNRESET)) return std::nullopt;
    if (size <= 0) return kDied;
    bytes.resize(static_cast<std::size_t>(size));
    return control::decode_reply(bytes);
  }

  void withdraw() override { shutdown(link_.get(), SHUT_WR); }

  [[nodiscard]] std::string job_name() const override {
    return fmt::format("job {}", collector::peer_of(link_.get()).pid);
  }

 private:
  wire::UniqueFd link_;
};

/// The limit allows for the clocks of two nodes to differ, and for a file system's caches.
bool is_served(const fs::path& mailbox) {
  std::error_code absent;
  const fs::file_time_type touched = fs::last_write_time(mailbox, absent);
  return !absent && fs::file_time_type::clock::now() - touched < 24 * control::kMailboxHeartbeat;
}

class MailboxClient final : public ControlClient {
 public:
  MailboxClient(const fs::path& mailbox, const std::string& request)
      : stem_(mailbox / wire::new_session().socket_name.view()),
        timer_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) {
    if (!timer_) throw std::system_error(errno, std::generic_category(), "cannot make a timer");
    if (access(mailbox.c_str(), W_OK | X_OK) != 0 && errno == EACCES)
      throw Refused(std::string(control::kNotYours));
    // Each poll is a call to a shared file system, for each of hundreds of nodes.
    constexpr timespec kPeriod{.tv_sec = 0, .tv_nsec = 100'000'000};
    const itimerspec ticks{kPeriod, kPeriod};
    timerfd_settime(timer_.get(), 0, &ticks, nullptr);
    control::post(file(control::kRequestSuffix), request);
  }
  MailboxClient(const MailboxClient&) = delete;
  MailboxClient& operator=(const MailboxClient&) = delete;
  ~MailboxClient() override {
    remove(control::kRequestSuffix);
    remove(control::kRepliesSuffix);
  }

  [[nodiscard]] int descriptor() const override { return timer_.get(); }

  // The timer stays readable while replies wait.
  std::optional<control::Reply> receive() override {
    if (waiting_.empty()) read_replies();
    if (!waiting_.empty()) {
      control::Reply reply = std::move(waiting_.front());
      waiting_.pop_front();
      return reply;
    }
    std::uint64_t ticks = 0;
    [[maybe_unused]] const ssize_t size = read(timer_.get(), &ticks, sizeof ticks);
    if (is_withdrawn_ && ++polls_since_cancel_ > kMaxPollsAfterCancel)
      return control::Refusal{"it was cancelled"};
    return is_served(stem_.parent_path()) ? std::nullopt : std::optional<control::Reply>(kDied);
  }

  void withdraw() override {
    remove(control::kRequestSuffix);
    is_withdrawn_ = true;
  }

  [[nodiscard]] std::string job_name() const override {
    return "run " + stem_.parent_path().parent_path().filename().string();
  }

 private:
  /// A request that the collector never saw gets no answer.
  static constexpr int kMaxPollsAfterCancel = 50;
  static constexpr std::uint64_t kMostBytes = 64 << 20;

  [[nodiscard]] fs::path file(std::string_view suffix) const { return fs::path(stem_) += suffix; }

  void remove(std::string_view suffix) const {
    std::error_code ignored;
    fs::remove(file(suffix), ignored);
  }

  void read_replies() {
    // Opening the folder makes a network file system forget that the file was not there.
    std::error_code absent;
    const fs::directory_iterator fresh(stem_.parent_path(), absent);
    const fs::path path = file(control::kRepliesSuffix);
    const std::uint64_t size = fs::file_size(path, absent);
    if (absent || size <= taken_ || size > kMostBytes) return;
    const std::string bytes = io::File::open_to_read(path).read(size);
    capture::ByteReader in(std::string_view(bytes).substr(std::exchange(taken_, bytes.size())));
    while (!in.empty()) waiting_.push_back(control::decode_reply(in.string()));
  }

  fs::path stem_;
  wire::UniqueFd timer_;
  std::size_t taken_ = 0;
  std::deque<control::Reply> waiting_;
  bool is_withdrawn_ = false;
  int polls_since_cancel_ = 0;
};

}  // namespace

std::unique_ptr<ControlClient> ControlClient::start(const Address& address,
                                                    const control::Request& request) {
  wire::UniqueFd link = wire::call(address.socket);
  if (link) return std::make_unique<SocketClient>(std::move(link), control::encode(request));
  if (errno != ECONNREFUSED)
    throw std::system_error(errno, std::generic_category(), "cannot reach the collector");
  const fs::path mailbox = address.run_folder / control::kMailbox;
  if (address.run_folder.empty() || !is_served(mailbox)) return nullptr;
  return std::make_unique<MailboxClient>(mailbox, control::encode(request));
}

}  // namespace optap::tools
