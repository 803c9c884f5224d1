#include "tests/fakes/cuda/driver/settings.hpp"

#include <algorithm>
#include <utility>

namespace standin {
namespace {

constexpr auto kValues = std::to_array<std::pair<std::string_view, Values::Value Values::*>>({
    {"devices", &Values::devices},
    {"init_ms", &Values::init_ms},
    {"disable_ms", &Values::disable_ms},
    {"kernel_ns", &Values::kernel_ns},
    {"lazy", &Values::lazy},
    {"correlation", &Values::correlation},
    {"clock_step", &Values::clock_step},
    {"cupti_version", &Values::cupti_version},
    {"subscribed", &Values::subscribed},
    {"shuffle", &Values::shuffle},
    {"buffer_records", &Values::buffer_records},
    {"worker_only", &Values::worker_only},
    {"drop", &Values::drop},
    {"untimed", &Values::untimed},
    {"backwards", &Values::backwards},
    {"nameless", &Values::nameless},
    {"unknown", &Values::unknown},
    {"incomplete", &Values::incomplete},
    {"pool_records", &Values::pool_records},
    {"pool_stays_spent", &Values::pool_stays_spent},
    {"ctypes_profiler", &Values::ctypes_profiler},
    {"kinds", &Values::kinds},
    {"subscribers", &Values::subscribers},
    {"pool_buffers", &Values::pool_buffers},
    {"pool_limit", &Values::pool_limit},
    {"injections", &Values::injections},
    {"pending", &Values::pending},
    {"delivered", &Values::delivered},
    {"flushes", &Values::flushes},
    {"completion_ns", &Values::completion_ns},
});

/// Takes what precedes the separator off the text.
std::string_view cut(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

std::int64_t number(std::string_view text) {
  return std::strtoll(std::string(text).c_str(), nullptr, 0);
}

class Settings final : public Link {
 public:
  Settings() {
    if (const char* text = std::getenv("CUDA_STANDIN")) apply(text);
  }

  Place& place() override {
    thread_local Place place = Place::kOutside;
    return place;
  }

  bool fails(std::string_view function) override {
    if (!watching_) return false;
    const std::scoped_lock lock(mutex_);
    if (log_ != nullptr) {
      std::fprintf(log_, "%.*s\n", static_cast<int>(function.size()), function.data());
      std::fflush(log_);
    }
    return function == failing_ && (++calls_ == failing_call_ || failing_call_ == 0);
  }

  void apply(std::string_view text) {
    const std::scoped_lock lock(mutex_);
    while (!text.empty()) {
      std::string_view value = cut(text, ',');
      const std::string_view name = cut(value, '=');
      if (name == "fail") {
        failing_ = cut(value, ':');
        failing_call_ = number(value);
        calls_ = 0;
      } else if (name == "log") {
        log_ = std::fopen(std::string(value).c_str(), "ae");
      } else {
        named(name) = number(value);
      }
    }
    watching_ = log_ != nullptr || !failing_.empty();
  }

  Value& named(std::string_view wanted) {
    for (const auto& [name, member] : kValues) {
      if (name == wanted) return this->*member;
    }
    refuse(wanted, "no such setting");
  }

 private:
  std::atomic<bool> watching_;
  std::mutex mutex_;
  std::FILE* log_ = nullptr;
  std::string failing_;
  std::int64_t failing_call_ = 0;
  std::int64_t calls_ = 0;
};

Settings& settings() {
  static auto* const settings = new Settings;
  return *settings;
}

}  // namespace

Link& shared() {
  return settings();
}
void apply_settings(std::string_view text) {
  settings().apply(text);
}
Values::Value& value_named(std::string_view name) {
  return settings().named(name);
}

}  // namespace standin
