#include "preload/sources/torch/direct/hooks.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "preload/base/errno_guard.hpp"
#include "preload/base/loaded_objects.hpp"
#include "preload/base/sandbox.hpp"
#include "preload/base/symbol_loader.hpp"
#include "preload/session/control_thread.hpp"
#include "preload/session/data_source.hpp"
#include "preload/sources/torch/direct/op_slots.hpp"
#include "preload/sources/torch/direct/plan.hpp"
#include "preload/sources/torch/direct/proof.hpp"
#include "preload/sources/torch/index_data/recorder.hpp"

namespace optap::preload::direct {
namespace {

constexpr const char* kTurnedOff = "--no-direct-hooks was given";

/// It stays null where no op can ever go direct.
constinit std::atomic<OpSlots*> op_slots{nullptr};
/// It says why no op goes direct at present, and is null while they can.
constinit std::atomic<const char*> obstacle{"nothing is being recorded"};
/// `session_mutex` guards it.
constinit bool may_be_patched = false;

/// Holds the slots of a library until `session_mutex` is free.
struct NewLibrary {
  SlotPatches patches;
  NewLibrary* next = nullptr;
};
constinit std::atomic<NewLibrary*> new_libraries{nullptr};

/// Returns false, with nothing written, if the call must go to the callback after all.
[[gnu::always_inline]] inline bool begin_direct(TracedThread& thread, CallFrame& frame,
                                                const Plan& plan) {
  const std::size_t index = index_of(plan);
  if (index >= thread.planned_schemas.size() || thread.planned_schemas[index] == 0) [[unlikely]] {
    return false;
  }
  if (thread.counts_call())
    thread.calls.enter(&frame, SchemaView(plan.schema, op_settings.layout.record).name(), false);
  const StackId stack = thread.stacks.current(&frame);
  const auto encode = [&](Word* first, const Word* limit) __attribute__((always_inline)) -> Word* {
    constexpr std::ptrdiff_t kWords = wire::kWordsOf<wire::BeginRecord>;
    if (limit - first < kWords) return nullptr;
    UnboxedEncoder encoder(op_settings.layout, limit);
    Word* out = encoder.encode(first + kWords, plan.inputs(frame.saved));
    if (out == nullptr) return nullptr;
    const auto [form, sequence] = describe_call(thread, encoder);
    if (!plan.is_proven_for(form)) return nullptr;
    const bool has_inputs = op_settings.record_arguments;
    if (has_inputs) [[likely]] {
      encoder.mark_seen(plan.inputs(frame.saved));
    } else {
      out = first + kWords;
    }
    new (first) wire::BeginRecord{
        .header = {.kind = wire::RecordKind::begin,
                   .coverage = has_inputs ? wire::Coverage::complete : wire::Coverage::off,
                   .words = static_cast<std::uint32_t>(out - first)},
        .ticks = thread.ring().now(),
        .sequence = sequence,
        .schema = thread.planned_schemas[index],
        .stack = stack,
        .is_direct = 1};
    return out;
  };
  if (!thread.ring().try_write(encode)) [[unlikely]] {
    thread.stacks.release(&frame);
    thread.calls.hand_over(&frame);
    return false;
  }
  frame.key = thread.shared->count_begin();
  frame.state = CallState::direct;
  return true;
}

/// Holds the outputs of a direct op, for `OpEnd`.
struct DirectOutputs {
  const CallFrame* frame;
  bool has_returned;

  [[nodiscard]] const Plan& plan() const {
    return *frame->op->plan.load(std::memory_order_relaxed);
  }
  [[nodiscard]] bool is_empty() const { return !has_returned || plan().output_count == 0; }
  [[nodiscard]] wire::Coverage coverage() const {
    return has_returned || plan().output_count == 0 ? wire::Coverage::complete
                                                    : wire::Coverage::missing;
  }

  [[gnu::always_inline]] Word* encode(Word* out, const Word* limit, std::size_t longest) const {
    if (!has_returned) [[unlikely]] {
      return out;
    }
    if (plan().returns_one_tensor) [[likely]] {
      const UnboxedValues values = plan().outputs(frame->saved);
      const UnboxedEncoder encoder(op_settings.layout, limit);
      if (Word* const end = encoder.only_tensor(out, {values.base, values.places[0]})) return end;
    }
    return encode_any(out, limit, longest, plan().outputs(frame->saved));
  }

  [[gnu::noinline]] static Word* encode_any(Word* out, const Word* limit, std::size_t longest,
                                            const UnboxedValues& values) {
    UnboxedEncoder encoder(op_settings.layout, limit, longest);
    out = encoder.encode(out, values);
    if (out != nullptr) encoder.mark_seen(values);
    return out;
  }
};

/// Takes the place of at::getStepCallbacksUnlessEmpty. Torch's own is asked first, so the job's
/// callbacks, their sampling and whatever disables them on a thread work as ever.
[[gnu::hot]] StepCallbacks* choose_path(StepCallbacks* callbacks, std::uint8_t scope) {
  CallFrame* const frame = std::exchange(optap_entering_frame, nullptr);
  torch_api.step_callbacks(callbacks, scope);
  if (frame == nullptr || frame->state != CallState::entered ||
      !callbacks->holds_only(on_op_start) || obstacle.load(std::memory_order_relaxed) != nullptr ||
      is_dormant.load(std::memory_order_relaxed)) {
    return callbacks;
  }
  TracedThread* const thread = TracedThreads::get();
  if (thread == nullptr || !thread->can_use_fast_path || thread->steps.awaits_pass()) [[unlikely]] {
    return callbacks;
  }
  const Plan* const plan = frame->op->plan.load(std::memory_order_acquire);
  if (plan != nullptr &&
      plan->depth.load(std::memory_order_acquire) == depth_of(*callbacks, *frame) &&
      begin_direct(*thread, *frame, *plan)) [[likely]] {
    callbacks->has_value = 0;
  } else {
    watch_call(*frame, *callbacks);
  }
  return callbacks;
}

/// Has torch describe a callback of ours in memory that shows every byte it writes.
bool step_callbacks_fit() {
  constexpr std::uint8_t kRareScope = fixed::kScopeCount - 1;
  constexpr std::uint8_t kUntouched = 0xaa;
  Callback callback{.start = on_op_start,
                    .end = on_op_end,
                    .scopes = {},
                    .needs_inputs = true,
                    .needs_outputs = true};
  callback.scopes[kRareScope] = true;
  struct {
    StepCallbacks callbacks;
    std::array<std::uint8_t, 512> beyond;
  } probe;
  std::memset(&probe, kUntouched, sizeof probe);
  const std::uint64_t handle = torch_api.add_thread_callback(callback);
  torch_api.step_callbacks(&probe.callbacks, kRareScope);
  torch_api.remove_callback(handle);

  const StepCallbacks& found = probe.callbacks;
  // The thread's own callbacks come after the global ones.
  return std::ranges::count(probe.beyond, kUntouched) == std::ssize(probe.beyond) &&
         found.has_value == 1 && found.first == found.inline_pairs.data() &&
         found.capacity == found.inline_pairs.size() && found.size - 1 < found.capacity &&
         found.first[found.size - 1].start == on_op_start &&
         found.first[found.size - 1].end == on_op_end &&
         found.thread == torch_api.current_thread() && found.scope == kRareScope &&
         found.needs_inputs == 1 && found.needs_outputs == 1;
}

/// Returns why no op can ever go direct in this process, or null.
const char* find_op_slots() {
  if (!kHasThunk) return "direct hooks exist only for x86-64";
  // A later attach may have other options.
  if (find_session()->starter != wire::Starter::attacher &&
      find_session()->sources.has("callback_only"))
    return kTurnedOff;
  if (!op_settings.layout_known || !torch_api.can_go_direct || !step_callbacks_fit())
    return "this torch has an unknown layout";
  auto slots = std::make_unique<OpSlots>(reinterpret_cast<std::uintptr_t>(torch_api.step_callbacks),
                                         reinterpret_cast<std::uintptr_t>(choose_path));
  if (!slots->is_usable()) return "this torch does not call its operators through its GOT";
  if (std::optional<SlotPatches> program = slots->find_in("")) slots->add(std::move(*program));
  op_slots = slots.release();
  return nullptr;
}

const char* obstacle_in(const wire::TraceConfig* config) {
  if (config == nullptr) return "nothing is being recorded";
  if (config->has("callback_only")) return kTurnedOff;
  // The frames between a caller and its op would differ from one call to the next.
  if (config->has("native_stacks") && !config->has("trial")) return "native stacks are recorded";
  if (index::is_on()) return "the values of integer inputs are recorded";
  return op_settings.counting == Counting::ops ? "the step marker is an operator" : nullptr;
}

void patch_op_slots() {
  for (NewLibrary* next = new_libraries.exchange(nullptr); next != nullptr;) {
    const std::unique_ptr<NewLibrary> library(next);
    next = library->next;
    op_slots.load()->add(std::move(library->patches));
  }
  const SystemCalls calls;
  may_be_patched = may_be_patched || calls;
  const bool is_patched = calls && op_slots.load()->patch();
  obstacle = is_patched ? nullptr : "a sandbox or another tool keeps torch from being patched";
}

void switch_slots(const wire::TraceConfig* config) {
  const ErrnoGuard keep_errno;
  const char* const reason = obstacle_in(config);
  if (reason == nullptr) {
    if (obstacle != nullptr || new_libraries != nullptr) patch_op_slots();
    return;
  }
  obstacle = reason;
  if (!may_be_patched) return;
  if (const SystemCalls calls; calls) may_be_patched = !op_slots.load()->restore();
}

// The collector counts the ops of each path itself.
void report_obstacles() {
  TracedThread* const thread = TracedThreads::peek();
  if (!has_news || thread == nullptr || recording() == nullptr || !has_news.exchange(false)) return;
  const ErrnoGuard keep_errno;
  const char* const reason = obstacle;
  const wire::OpPaths paths{.obstacle = reason != nullptr ? reason : "",
                            .disputed = disputed_names()};
  if (paths.obstacle.empty() && paths.disputed.empty()) return;
  if (!thread->ring().write_metadata(paths)) has_news = true;
}

bool is_part_of_torch(std::string_view name) {
  return name.starts_with("libtorch_python.") || name.starts_with("libtorch_cuda") ||
         name.starts_with("libtorch_hip.") || name.starts_with("libtorch_xpu.");
}

}  // namespace

[[gnu::hot]] void optap_leave_op(CallFrame& frame, bool has_returned) {
  optap_entering_frame = nullptr;
  if (frame.state == CallState::direct) [[likely]] {
    TracedThread* const thread = TracedThreads::get();
    if (thread == nullptr) [[unlikely]] {
      return;
    }
    thread->stacks.release(&frame);
    write_end(*thread, frame.key, DirectOutputs{&frame, has_returned});
    thread->calls.leave(&frame);
  } else if (frame.state != CallState::entered && has_returned) {
    finish_watched_call(frame);
  }
}

bool start() {
  static_cast<void>(std::atexit(report_obstacles));
  if (const char* const reason = find_op_slots()) obstacle = reason;
  if (find_session()->starter != wire::Starter::attacher) return true;
  // The loader's list must not be held while a library is opened.
  std::vector<std::string> libraries;
  find_object([&](const dl_phdr_info& object) {
    libraries.emplace_back(object.dlpi_name);
    return false;
  });
  for (const std::string& library : libraries) notice_library(library.c_str());
  return true;
}

void configure(const wire::TraceConfig* config) {
  if (op_slots != nullptr) switch_slots(config);
  has_news = config != nullptr;
}

void on_step(const wire::TraceConfig& /*config*/) {
  report_obstacles();
}

// Other libraries may be unloaded, so their calls stay on the callback.
void notice_library(const char* path) {
  OpSlots* const slots = op_slots;
  if (slots == nullptr || !is_part_of_torch(file_name(path))) return;
  // The library may belong to a second copy of torch.
  decltype(torch_api.step_callbacks) its_own = nullptr;
  Symbols::of_loaded(path).find(its_own, kStepCallbacksSymbol);
  std::optional<SlotPatches> patches = slots->find_in(path);
  if (its_own != torch_api.step_callbacks || !patches) return;
  NewLibrary* const library =
      std::make_unique<NewLibrary>(NewLibrary{std::move(*patches)}).release();
  while (!new_libraries.compare_exchange_weak(library->next, library)) continue;
  // The loader's lock is held here, and torch takes that under `session_mutex`. If the mutex is not
  // free, the library waits for the next window.
  const std::unique_lock lock(session_mutex, std::try_to_lock);
  if (lock && obstacle == nullptr) patch_op_slots();
}

}  // namespace optap::preload::direct
