#include "collector/control/mailbox_server.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <set>

#include "formats/base/file.hpp"
#include "formats/capture/codec/varint_io.hpp"
#include "formats/control/mailbox.hpp"
#include "formats/wire/clock.hpp"

namespace optap::collector {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds kPollPeriod{200};

}  // namespace

struct MailboxServer::Sender final : Client {
  explicit Sender(fs::path request)
      : file(std::move(request.replace_extension(control::kRepliesSuffix))) {}

  void reply(control::Reply reply) override {
    const bool is_awaited =
        control::is_final(reply) || std::holds_alternative<control::StatusReply>(reply);
    replies.string(control::encode(std::move(reply)));
    try {
      if (is_awaited) control::post(file, replies.view());
    } catch (const std::system_error&) {
      is_withdrawn = true;
    }
  }
  [[nodiscard]] bool has_withdrawn() const override { return is_withdrawn; }

  fs::path file;
  capture::ByteWriter replies;
  bool is_withdrawn = false;
};

MailboxServer::MailboxServer(const fs::path& run_folder) : folder_(run_folder / control::kMailbox) {
  mkdir(folder_.c_str(), S_IRWXU);
}

std::vector<ControlServer::Call> MailboxServer::serve() {
  const std::chrono::nanoseconds now = wire::monotonic_now();
  if (now < next_poll_) return {};
  next_poll_ = now + kPollPeriod;
  if (now >= next_heartbeat_) {
    next_heartbeat_ = now + control::kMailboxHeartbeat;
    utimensat(AT_FDCWD, folder_.c_str(), nullptr, 0);
  }

  std::set<fs::path> present;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (entry->path().extension() == control::kRequestSuffix) present.insert(*entry);
  }
  if (error) return {};
  std::erase_if(senders_, [&](const auto& sender) {
    if (present.contains(sender.first)) return false;
    sender.second->is_withdrawn = true;
    return true;
  });

  std::vector<ControlServer::Call> calls;
  for (const fs::path& path : present) {
    if (senders_.contains(path)) continue;
    const auto& sender = senders_[path] = std::make_shared<Sender>(path);
    try {
      const std::string bytes = io::File::open_to_read(path).read(control::kMaxMessageBytes + 1);
      calls.push_back({control::decode_request(bytes), sender});
    } catch (const std::runtime_error& cause) {
      sender->reply(control::refusal_of_request(cause));
    }
  }
  return calls;
}

void MailboxServer::close() {
  std::error_code not_empty;
  fs::remove(folder_, not_empty);
}

}  // namespace optap::collector
