/// Defines the callbacks that torch runs around every op.
#include "preload/sources/torch/op_callbacks.hpp"

#include <sys/prctl.h>

#include <memory>
#include <new>
#include <utility>

#include "preload/base/sandbox.hpp"
#include "preload/base/warn.hpp"
#include "preload/session/control_thread.hpp"
#include "preload/session/session_state.hpp"
#include "preload/sources/torch/abi/layout_check.hpp"
#include "preload/sources/torch/callback_registration.hpp"
#include "preload/sources/torch/index_data/recorder.hpp"
#include "preload/sources/torch/torchscript_frames.hpp"
#include "preload/sources/torch/traced_thread.hpp"

namespace optap::preload {
namespace {

using wire::Coverage;
using Outcome = RingWriter::Outcome;

constinit wire::TorchFacts facts;
constinit pthread_mutex_t* callback_lock = nullptr;

/// Holds the inputs or outputs of one op.
struct Operands {
  ValuesView values;
  Coverage coverage = Coverage::off;
};

/// An op without a schema has as many inputs and outputs as torch holds.
constexpr std::uint32_t kAll = UINT32_MAX;

/// A boxed call shows its whole stack, of which the op's own values are the last.
[[gnu::always_inline]] inline Operands last_of(ValuesView stack, std::uint32_t count) {
  if (count == kAll) return {stack, Coverage::complete};
  if (stack.size() < count) [[unlikely]] {
    return {{}, Coverage::missing};
  }
  return {stack.last(count), Coverage::complete};
}

struct Begin {
  const void* record = nullptr;
  const KnownSchema* schema = nullptr;  ///< It is null for an op that has none.
  StackId stack = 0;
  bool leave_out_inputs = false;

  [[gnu::always_inline]] Word* encode(const RingWriter& ring, Word* first, const Word* limit,
                                      std::size_t longest = SIZE_MAX) const {
    constexpr std::ptrdiff_t kWords = wire::kWordsOf<wire::BeginRecord>;
    if (limit - first < kWords) return nullptr;
    const RecordView op(record, op_settings.layout.record);
    const ValueEncoder encoder(op_settings.layout, limit, longest);
    auto* const begin = new (first) wire::BeginRecord{.header = {.kind = wire::RecordKind::begin,
                                                                 .coverage = Coverage::off,
                                                                 .scope = wire::kUnknownScope},
                                                      .stack = stack};
    Word* out = first + kWords;

    if (op_settings.layout_known) [[likely]] {
      begin->header.scope = op.scope();
      begin->header.async = op.async();
      begin->sequence = op.sequence();
      begin->forward_thread = static_cast<std::uint32_t>(op.forward_thread());
    }
    if (schema != nullptr) [[likely]] {
      begin->schema = schema->number;
    } else {
      out = encoder.string(out, op_settings.layout_known ? op.name() : torch_api.name(record));
    }
    if (leave_out_inputs) {
      begin->header.coverage = Coverage::lost;
    } else if (op_settings.record_arguments && out != nullptr) [[likely]] {
      const Operands inputs = last_of(op.inputs(), schema != nullptr ? schema->inputs : kAll);
      begin->header.coverage = inputs.coverage;
      out = encoder.values(out, inputs.values);
    }
    if (out == nullptr) return nullptr;
    begin->header.words = static_cast<std::uint32_t>(out - first);
    begin->ticks = ring.now();  // This comes last, so that our own work is not the op's.
    return out;
  }
};

/// Holds the outputs of an op that came through the callback, for `OpEnd`.
struct BoxedOutputs {
  const void* record = nullptr;
  std::uint32_t count = 0;

  [[gnu::always_inline]] [[nodiscard]] Operands operands() const {
    return last_of(RecordView(record, op_settings.layout.record).outputs(), count);
  }
  [[nodiscard]] bool is_empty() const { return operands().values.size() == 0; }
  [[nodiscard]] Coverage coverage() const { return operands().coverage; }

  [[gnu::always_inline]] Word* encode(Word* out, const Word* limit, std::size_t longest) const {
    return ValueEncoder(op_settings.layout, limit, longest).values(out, operands().values);
  }
};

StackId read_script(FrameTable& table, StackId outer, std::uint32_t owner) {
  return add_script_frames(torch_api, table, outer, owner);
}

/// Reads the stack of an op without a schema.
[[gnu::noinline]] StackId stack_of_range(StackReader& stacks, RecordView op, OpToken& token) {
  const std::uint8_t scope = op_settings.layout_known ? op.scope() : wire::kUnknownScope;
  token.is_range = scope == wire::kUserScope || scope == wire::kUnknownScope;
  return scope == wire::kScriptScope ? stacks.entering_script(read_script) : stacks.current();
}

// The dispatcher's ops, which have schemas, end before the call that began them returns.
[[gnu::always_inline]] inline StackId stack_of(TracedThread& thread, RecordView op,
                                               const KnownSchema* schema, OpToken& token) {
  token.is_range = false;
  return schema != nullptr ? thread.stacks.current(op.async() ? nullptr : &token)
                           : stack_of_range(thread.stacks, op, token);
}

/// A GradScaler's update ends a step in which no optimizer ran. `on_op_start` passes operators to
/// the step counter only under `Counting::ops`.
void count_scaler_update(TracedThread& thread, OpToken& token) {
  const Counting counting = op_settings.counting;
  if (counting != Counting::off && counting != Counting::ops)
    token.step_role = thread.steps.enter(wire::kScalerUpdate, false, !token.dropped);
}

[[gnu::noinline, gnu::cold]] void begin_special_op(TracedThread& thread, RecordView op,
                                                   OpToken& token, const KnownSchema& schema) {
  if (schema.kind == SchemaKind::scaler_update) return count_scaler_update(thread, token);
  if (!op_settings.record_arguments) return;
  thread.group_calls.describe(torch_api, op_settings.layout,
                              last_of(op.inputs(), schema.inputs).values, thread.ring());
}

[[gnu::always_inline]] inline void mark_begun(TracedThread& thread, RecordView op, OpToken& token,
                                              const KnownSchema* schema) {
  token.key = thread.shared->count_begin();
  token.outputs = schema != nullptr ? schema->outputs : kAll;
  token.dropped = false;
  if (schema != nullptr && schema->kind != SchemaKind::plain) [[unlikely]] {
    begin_special_op(thread, op, token, *schema);
  }
}

[[gnu::always_inline]] inline bool begin_fast_path(TracedThread& thread, RecordView op,
                                                   OpToken& token) {
  if (!thread.can_use_fast_path) [[unlikely]] {
    return false;
  }
  const KnownSchema* schema = nullptr;
  if (op.has_schema()) {
    schema = thread.schemas.find(op.schema());
    if (schema == nullptr) [[unlikely]] {
      return false;
    }
  }
  if (!write_fast_path(thread.ring(), Begin{op.address(), schema,
                                            stack_of(thread, op, schema, token)})) [[unlikely]] {
    return false;
  }
  mark_begun(thread, op, token, schema);
  return true;
}

bool begin_slow_path(TracedThread& thread, RecordView op, OpToken& token) {
  const KnownSchema* schema = nullptr;
  if (op_settings.layout_known && op.has_schema()) {
    schema = thread.schemas.find(op.schema());
    if (schema == nullptr)
      schema = thread.schemas.define(torch_api, op_settings.layout, op, thread.ring());
    if (schema == nullptr) return false;
  }
  const StackId stack = stack_of(thread, op, schema, token);
  Outcome outcome = write_slow_path(thread, Begin{op.address(), schema, stack});
  if (outcome == Outcome::too_large) {
    outcome = write_slow_path(thread, Begin{op.address(), schema, stack, true});
  }
  if (outcome == Outcome::written) mark_begun(thread, op, token, schema);
  return outcome == Outcome::written;
}

[[gnu::noinline, gnu::cold]] void begin_or_drop(TracedThread& thread, RecordView op,
                                                OpToken* token) {
  if (token != nullptr && thread.send_torch_record() && begin_slow_path(thread, op, *token)) return;
  thread.ring().drop(wire::Dropped::op);
  if (token == nullptr) return;
  thread.stacks.release(token);
  token->dropped = true;
  thread.tokens->open_dropped.fetch_add(1, std::memory_order_relaxed);
  if (op_settings.layout_known && op.has_schema() && op.schema().name() == wire::kScalerUpdate)
    count_scaler_update(thread, *token);
}

[[gnu::noinline]] void add_index_data(const TracedThread& thread, RecordView op) {
  if (!op_settings.record_arguments) return;
  if (!op.has_schema()) return index::read_op(op.name(), 0, op.inputs());
  if (const KnownSchema* const schema = thread.schemas.find(op.schema()))
    index::read_op(op.schema().name(), schema->number, last_of(op.inputs(), schema->inputs).values);
}

[[gnu::always_inline]] inline bool is_user_range(RecordView op) {
  return op_settings.layout_known && op.scope() == wire::kUserScope && !op.async();
}

[[gnu::always_inline]] inline bool may_mark_steps(RecordView op) {
  const Counting counting = op_settings.counting;
  if (counting == Counting::ops || !op_settings.layout_known) return counting != Counting::off;
  if (op.has_schema()) [[likely]] {
    return false;
  }
  return counting == Counting::regions || (counting == Counting::ranges && is_user_range(op));
}

[[gnu::noinline, gnu::cold]] void close_if_pass_begins(TracedThread& thread, RecordView op) {
  const bool has_inputs = op_settings.record_arguments && op.has_schema() && op.sequence() >= 0;
  thread.steps.close_if_pass_begins(has_inputs ? op.inputs() : ValuesView(), op_settings.layout);
}

[[gnu::noinline]] void count_call(TracedThread& thread, RecordView op, const OpToken* token) {
  if (token == nullptr || op.async()) return;
  thread.calls.enter(token, op.has_schema() ? op.schema().name() : op.name(), is_user_range(op));
}

// Another of the parent's threads may have held the lock, to copy the list. It was not changing the
// list for us, since a fork waits for that.
void on_forked_child() {
  if (callback_lock != nullptr) pthread_mutex_init(callback_lock, nullptr);
  if (is_dormant) configure_ops(recording());
}

/// Returns false if this torch cannot be traced.
bool set_up(const char* library) {
  torch_api = find_torch_api(library);
  if (!torch_api.can_hook()) {
    warn({"this torch lacks ", torch_api.missing, ", so its ops are not traced"});
    return false;
  }
  check_layout(torch_api, op_settings.layout, facts);
  op_settings.layout_known = facts.degraded.view().empty();
  if (!op_settings.layout_known) {
    warn({"this torch has an unknown layout (", facts.degraded.view(),
          "), so only names and times are recorded"});
  }

  if (!TracedThreads::start()) return false;
  facts.library.assign(library);
  loaded_torch = {library, op_settings.layout_known ? &op_settings.layout : nullptr};
  start_sources(kTorchLoaded);
  return true;
}

}  // namespace

bool TracedThread::send_torch_record() {
  if (has_sent_torch_record) return true;
  // It is on the heap, since the job may have given this thread very little stack.
  const auto record = std::make_unique<wire::TorchRecord>();
  record->torch_thread = torch_api.current_thread();
  record->facts = facts;
  if (const SystemCalls calls; calls) prctl(PR_GET_NAME, record->thread_name.bytes.data());
  has_sent_torch_record = ring().put(wire::RecordKind::torch, *record);
  can_use_fast_path = has_sent_torch_record && op_settings.layout_known;
  return has_sent_torch_record;
}

[[gnu::hot]] std::unique_ptr<ObserverContext> on_op_start(const void* record) {
  if (is_dormant.load(std::memory_order_relaxed)) [[unlikely]] {
    wake_control_thread();
  }
  TracedThread* const thread = TracedThreads::get();
  if (thread == nullptr) [[unlikely]] {
    return nullptr;
  }
  const RecordView op(record, op_settings.layout.record);
  if (thread->steps.awaits_pass()) [[unlikely]] {
    close_if_pass_begins(*thread, op);
  }
  OpToken* const token = thread->tokens->take();
  if (thread->counts_call()) count_call(*thread, op, token);
  if (token == nullptr || !begin_fast_path(*thread, op, *token)) [[unlikely]] {
    begin_or_drop(*thread, op, token);
  }
  if (index::is_on() && token != nullptr && !token->dropped) [[unlikely]] {
    add_index_data(*thread, op);
  }
  if (token != nullptr && may_mark_steps(op)) [[unlikely]] {
    token->step_role =
        thread->steps.enter(torch_api.name(record), is_user_range(op), !token->dropped);
  }
  return std::unique_ptr<ObserverContext>(token);
}

[[gnu::hot]] void on_op_end(const void* record, ObserverContext* context) {
  auto* const token = static_cast<OpToken*>(context);
  if (token == nullptr) [[unlikely]] {
    return;
  }
  TracedThread* const thread = TracedThreads::get();
  if (token->dropped) [[unlikely]] {
    token->pool->open_dropped.fetch_sub(1, std::memory_order_relaxed);
  } else if (thread != nullptr) [[likely]] {
    thread->stacks.release(token);
    if (token->is_range) [[unlikely]] {
      thread->stacks.write_stack_sample();
    }
    write_end(*thread, token->key, BoxedOutputs{record, token->outputs});
  }
  if (thread != nullptr) thread->calls.leave(token);
  if (token->step_role) [[unlikely]] {
    const StepRole role = std::exchange(token->step_role, {});
    if (thread != nullptr && thread->tokens.get() == token->pool) thread->steps.leave(role);
  }
}

[[gnu::hot]] void OpToken::operator delete(OpToken* token, std::destroying_delete_t) {
  const TracedThread* const thread = TracedThreads::peek();
  if (thread != nullptr && thread->tokens.get() == token->pool) [[likely]] {
    token->pool->give_back(token);
  } else {
    token->pool->send_back(token);
  }
}

bool start_ops() {
  if (op_settings.layout_known) seen_objects.start(op_settings.layout, loaded_torch.library);
  callback_lock = find_callback_lock(torch_api, loaded_torch.library);
  pthread_atfork(nullptr, nullptr, on_forked_child);
  if (find_session()->starter == wire::Starter::attacher) lose_calls();
  return true;
}

void configure_ops(const wire::TraceConfig* config) {
  static constinit CallbackRegistration callbacks(torch_api, on_op_start, on_op_end);
  const bool counts_calls = op_settings.layout_known && needs_calls(config != nullptr);
  if (counts_calls) resume_calls();
  op_settings.counts_calls = counts_calls;
  // Outside a window, the collector reads a call's kind from its ops, and stores none of them.
  const wire::TraceConfig* const sources =
      config == nullptr && counts_calls ? &find_session()->sources : config;
  const bool arguments =
      op_settings.layout_known && sources != nullptr && sources->has("arguments");
  const Counting counting = counting_needed();
  op_settings.counting = counting;
  // The op that wakes a process may be the first of a window.
  const bool awaits_op = is_dormant && config == nullptr;
  if (!counts_calls && (!awaits_op || find_session()->starter == wire::Starter::attacher))
    lose_calls();
  // No op may be asked for values that its callback was not added for.
  if (!arguments) op_settings.record_arguments = false;
  callbacks.watch(
      {.ranges = sources != nullptr || awaits_op || counting != Counting::off,
       .range_values = arguments || (op_settings.layout_known && find_session()->has_windows),
       .ops = sources != nullptr || awaits_op || counting >= Counting::regions,
       .op_values = arguments || (awaits_op && op_settings.layout_known)},
      [arguments] { op_settings.record_arguments = arguments; });
}

const Layout* ready_for_ops() {
  TracedThread* const thread = op_settings.record_arguments ? TracedThreads::get() : nullptr;
  return thread != nullptr && thread->send_torch_record() ? &op_settings.layout : nullptr;
}

void hook_torch(const char* library) {
  static constinit bool is_hooked = false;
  is_hooked = is_hooked || set_up(library);
  // The collector learns that torch is here, even if no op ever runs.
  if (TracedThread* const thread = is_hooked ? TracedThreads::get() : nullptr) {
    thread->send_torch_record();
    watch_exit();
  }
}

}  // namespace optap::preload
