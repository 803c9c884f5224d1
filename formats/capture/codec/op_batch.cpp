#include "formats/capture/codec/op_batch.hpp"

namespace optap::capture {
namespace {

OpForm form_with(const trace::Signature& signature) {
  return {.number_count = static_cast<std::uint32_t>(signature.number_count()),
          .tensor_count = static_cast<std::uint32_t>(signature.tensors().size()),
          .is_plain = !signature.is_partial()};
}

}  // namespace

OpForm OpForm::of(const trace::CallPtr& call) {
  OpForm form = form_with(call->inputs);
  form.call = &call;
  form.shape_role = call->op->shape_role;
  form.is_plain &= call->scope == trace::Scope::function && !call->async &&
                   (call->op->role == trace::Role::aten || call->op->role == trace::Role::other);
  return form;
}

OpForm OpForm::of(const trace::SignaturePtr& result) {
  OpForm form = form_with(*result);
  form.result = &result;
  return form;
}

void RecordSink::on_ops(const OpBatch& batch) {
  for (const OpRecord& record : batch.records) batch.pass(record, *this);
}

}  // namespace optap::capture
