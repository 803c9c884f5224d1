#pragma once

#include <cstdint>
#include <optional>

#include "formats/capture/codec/op_batch.hpp"
#include "formats/trace/step_form.hpp"

namespace optap::collector {

/// Holds what a process has shown of its models so far.
struct ModelFacts {
  double vocabulary = 0;  ///< Its largest embedding has so many rows.
  bool has_decoded = false;
  bool has_trained = false;
};

/// Returns the form of a step that does the work of both.
trace::StepForm combined(const trace::StepForm& first, const trace::StepForm& second);

/// Reads the kind and size of one thread's steps from the shapes of a few of their ops: the first
/// embedding, attention and layer of each pass, and the op that samples from its result.
/// docs/reference/steps.md states the rules.
class StepShapes {
 public:
  /// Takes an op outside the backward pass. `form` is null if the call has its values.
  void add(const trace::Call& call, const capture::OpForm* form, bool has_gradients,
           ModelFacts& models);
  void add_backward(ModelFacts& models);
  /// Returns the form of all since the last call.
  trace::StepForm take(ModelFacts& models);
  /// Tells whether the attention of the last two passes shows that the second goes on from the
  /// first.
  [[nodiscard]] bool continues_sequence() const { return continues_; }

 private:
  /// A number is 0 until an op has shown it.
  struct Pass {
    double embedded = 0;        ///< So many tokens were looked up.
    double embedded_batch = 0;  ///< It stays 0 if they came in one row.
    // These three are of attention.
    double sequences = 0;
    double queries = 0;
    double keys = 0;
    // These two are of the first layer's input.
    double batch = 0;
    double elements = 0;
    double samples = 0;  ///< So many tokens were picked from the vocabulary.
    bool convolves = false;
    bool has_custom_attention = false;
    bool has_gradients = false;
    bool has_loss = false;

    [[nodiscard]] bool is_empty() const { return embedded + queries + elements + samples == 0; }
  };

  [[nodiscard]] bool needs(trace::ShapeRole role) const;
  void read(trace::ShapeRole role, const trace::Signature& inputs, ModelFacts& models);
  [[nodiscard]] trace::StepKind kind_of_pass(double tokens, bool is_packed,
                                             const ModelFacts& models) const;
  void end_pass(bool trains, ModelFacts& models);

  Pass pass_;
  Pass previous_;
  bool continues_ = false;
  std::optional<trace::StepForm> form_;  ///< It is of the passes that have ended.
};

}  // namespace optap::collector
