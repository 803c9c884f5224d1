#include "collector/scan/step_shapes.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "formats/capture/codec/dictionary.hpp"

namespace optap::collector {
namespace {

using trace::ShapeRole;
using trace::StepKind;

/// Returns nothing for an input that is no tensor, has no elements or computes nothing.
std::span<const std::int64_t> sizes_at(const trace::Signature& inputs, std::size_t index) {
  const std::vector<trace::Value>& values = inputs.values();
  const auto* const tensor =
      index < values.size() ? std::get_if<trace::Tensor>(&values[index].is) : nullptr;
  if (tensor == nullptr || !tensor->sizes || tensor->device == "meta" ||
      std::ranges::any_of(*tensor->sizes, [](std::int64_t size) { return size <= 0; }))
    return {};
  return *tensor->sizes;
}

std::uint32_t as_count(double number) {
  return static_cast<std::uint32_t>(std::min<double>(number, UINT32_MAX));
}

/// Returns one of `most` + 1 ranks, of which `per_doubling` lie between a number and twice that.
unsigned rank_of(double number, double per_doubling, unsigned most) {
  if (number < 1) return 0;
  return static_cast<unsigned>(std::min<double>(1 + (per_doubling * std::log2(number)), most));
}

/// Sizes of one class differ by under a fifth. A decode's time also grows with its context.
std::uint8_t size_class_of(StepKind kind, double size, double context) {
  constexpr double kShortContext = 256;
  return static_cast<std::uint8_t>(
      kind == StepKind::decode ? (rank_of(size, 3, 31) * 8) + rank_of(context / kShortContext, 1, 7)
                               : rank_of(size, 4, UINT8_MAX));
}

}  // namespace

trace::StepForm combined(const trace::StepForm& first, const trace::StepForm& second) {
  const bool trains = first.kind == StepKind::train;
  if (first.kind == StepKind::unknown || (!trains && second.kind == StepKind::train)) return second;
  if (second.kind == StepKind::unknown || (trains && second.kind != StepKind::train)) return first;
  const auto sum = [](double one, double other) { return as_count(one + other); };
  trace::StepForm both{
      .kind = first.kind,
      .size = std::max(first.size, second.size),
      .tokens = sum(first.tokens, second.tokens),
      .batch = trains ? sum(first.batch, second.batch) : std::max(first.batch, second.batch),
      .generated = sum(first.generated, second.generated)};
  if (first.kind != second.kind && (first.generates() || second.generates()))
    both.kind = StepKind::mixed;
  if (both.tokens > 0) both.size = size_class_of(both.kind, both.tokens, 0);
  return both;
}

bool StepShapes::needs(ShapeRole role) const {
  switch (role) {
    case ShapeRole::embedding:
    case ShapeRole::selection:
      return true;
    case ShapeRole::attention:
      return pass_.queries == 0;
    case ShapeRole::scores:  // An image's softmax has four dimensions too.
      return pass_.queries == 0 && (pass_.embedded > 0 || !pass_.convolves);
    case ShapeRole::convolution:
    case ShapeRole::linear:
    case ShapeRole::product:
      return pass_.elements == 0;
    default:
      return false;
  }
}

void StepShapes::add(const trace::Call& call, const capture::OpForm* form, bool has_gradients,
                     ModelFacts& models) {
  const ShapeRole role = call.op->shape_role;
  const bool starts_pass = role == ShapeRole::embedding || role == ShapeRole::attention;
  // A pass with gradients may follow an evaluation.
  if ((starts_pass && pass_.samples > 0) ||
      (has_gradients && !pass_.has_gradients && !pass_.is_empty() && models.has_trained))
    end_pass(false, models);
  pass_.has_gradients |= has_gradients;
  pass_.has_custom_attention |= role == ShapeRole::custom_attention;
  pass_.has_loss |= role == ShapeRole::loss;
  if (!needs(role)) return;
  if (form == nullptr || form->stored_signature.empty()) return read(role, call.inputs, models);
  capture::ByteReader in(form->stored_signature);
  read(role, capture::read_signature(in), models);
}

void StepShapes::read(ShapeRole role, const trace::Signature& inputs, ModelFacts& models) {
  const std::span first = sizes_at(inputs, 0);
  const std::span second = sizes_at(inputs, 1);
  if (first.empty()) return;
  const auto size = [](std::int64_t extent) { return static_cast<double>(extent); };
  if (role == ShapeRole::embedding) {
    models.vocabulary = std::max(models.vocabulary, size(first[0]));
    if (pass_.embedded > 0 || second.empty()) return;
    pass_.embedded = trace::elements_of(second);
    pass_.embedded_batch = second.size() == 2 ? size(second[0]) : 0;
  } else if (role == ShapeRole::attention || role == ShapeRole::scores) {
    if (first.size() != 4 || (role == ShapeRole::attention && second.size() != 4)) return;
    pass_.sequences = size(first[0]);
    pass_.queries = size(first[2]);
    pass_.keys = size(role == ShapeRole::attention ? second[2] : first[3]);
  } else if (role == ShapeRole::selection) {
    // A model's output may be padded, and a beam search's has the scores of all beams in a row.
    if (models.vocabulary > 0 && 2 * size(first.back()) > models.vocabulary)
      pass_.samples = trace::elements_of(first) / size(first.back());
  } else {
    pass_.convolves = role == ShapeRole::convolution;
    pass_.elements =
        trace::elements_of(role == ShapeRole::product && first.size() == 1 ? second : first);
    if (pass_.convolves || (role == ShapeRole::linear && first.size() == 2))
      pass_.batch = size(first[0]);
  }
}

StepKind StepShapes::kind_of_pass(double tokens, bool is_packed, const ModelFacts& models) const {
  const bool has_sampled = pass_.samples > 0;
  // A CUDA graph or compiled code may hide all but the sampling.
  const bool only_samples_again =
      has_sampled && tokens + pass_.elements == 0 && pass_.samples == previous_.samples;
  if (is_packed) {
    if (pass_.samples == tokens) return StepKind::decode;
    if (pass_.keys > 0) return pass_.keys == tokens ? StepKind::prefill : StepKind::mixed;
    if (pass_.samples == 1) return StepKind::prefill;
  } else if (only_samples_again ||
             (pass_.queries == 1 && pass_.keys > 1 && (has_sampled || continues_))) {
    return StepKind::decode;
  } else if (has_sampled && tokens > 0 && models.has_decoded) {
    return StepKind::prefill;
  }
  return pass_.has_loss || models.has_trained ? StepKind::eval : StepKind::forward;
}

void StepShapes::end_pass(bool trains, ModelFacts& models) {
  const bool attends = pass_.queries > 0;
  // Attention may take the heads that share their keys as further queries.
  if (attends && !pass_.convolves && pass_.embedded_batch == pass_.sequences)
    pass_.queries = std::min(pass_.queries, pass_.embedded / pass_.sequences);
  double batch = pass_.convolves || !attends ? pass_.batch : pass_.sequences;
  double tokens = pass_.embedded;
  // Attention in windows has more sequences than the batch has.
  if (attends) tokens = batch == pass_.sequences ? batch * pass_.queries : 0;
  // Continuous batching puts the tokens of all its sequences in one row.
  const bool is_packed =
      pass_.samples > 0 &&
      (attends ? batch == 1 && pass_.samples > 1 && (pass_.samples < tokens || pass_.keys > tokens)
               : pass_.has_custom_attention && tokens > 0 && pass_.embedded_batch == 0);
  continues_ = attends && (pass_.keys == previous_.keys + pass_.queries ||
                           (pass_.keys == previous_.keys && previous_.samples > 0));
  trace::StepForm form{.kind = trains ? StepKind::train : kind_of_pass(tokens, is_packed, models)};
  if (form.generates() && (is_packed || batch == 0)) batch = pass_.samples;
  if (form.kind == StepKind::decode && tokens == 0) tokens = batch;
  models.has_decoded |= form.kind == StepKind::decode;
  form.size = size_class_of(form.kind, tokens > 0 ? tokens : pass_.elements, pass_.keys);
  form.tokens = as_count(tokens);
  form.batch = as_count(batch);
  form.generated = as_count(pass_.samples > 0 || !form.generates() ? pass_.samples : batch);
  form_ = form_ ? combined(*form_, form) : form;
  previous_ = std::exchange(pass_, {});
}

void StepShapes::add_backward(ModelFacts& models) {
  models.has_trained = true;
  if (!pass_.is_empty() || !form_ || form_->kind != StepKind::train) end_pass(true, models);
}

trace::StepForm StepShapes::take(ModelFacts& models) {
  if (!pass_.is_empty() || !form_) end_pass(false, models);
  pass_ = {};
  return std::exchange(form_, std::nullopt).value_or(trace::StepForm{});
}

}  // namespace optap::collector
