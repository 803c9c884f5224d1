#include "preload/sources/torch/schema_table.hpp"

#include <xxhash.h>

#include "formats/wire/step_rule.hpp"
#include "preload/base/errno_guard.hpp"
#include "preload/sources/torch/c10d_calls.hpp"
#include "preload/sources/torch/value_encoder.hpp"

namespace optap::preload {

const KnownSchema* SchemaTable::define(const TorchApi& api, const Layout& layout, RecordView op,
                                       RingWriter& ring) {
  const ErrnoGuard keep_errno;
  const SchemaView schema = op.schema();
  std::string text;
  const auto encode = [&](Word* first, const Word* limit) {
    if (text.empty()) text = api.schema_text(schema);  // A full ring never gets here.
    const ValueEncoder encoder(layout, limit);
    Word* out = encoder.string(first + 1, schema.name());
    if (out != nullptr) out = encoder.string(out, text);
    if (out != nullptr) {
      wire::store_record(first,
                         wire::RecordHeader{.kind = wire::RecordKind::schema,
                                            .words = static_cast<std::uint32_t>(out - first)});
    }
    return out;
  };
  if (ring.write(encode) != RingWriter::Outcome::written) return nullptr;

  SchemaKind kind = takes_group(text) ? SchemaKind::takes_group : SchemaKind::plain;
  if (schema.name() == wire::kScalerUpdate) kind = SchemaKind::scaler_update;
  KnownSchema& known = known_[schema.address()];
  known = KnownSchema{.fingerprint = schema.name().starts_with("aten::") ? 0 : fingerprint(schema),
                      .number = ++defined_ & (UINT32_MAX >> 2),
                      .kind = kind,
                      .inputs = static_cast<std::uint16_t>(api.input_count(op.address())),
                      .outputs = static_cast<std::uint16_t>(api.output_count(op.address()))};
  return &known;
}

// An argument's own bytes hold its type, its default and, unless it is long, its name.
std::uint64_t SchemaTable::fingerprint(SchemaView schema) {
  std::uint64_t hash = 0;
  for (const auto bytes :
       {std::as_bytes(std::span(schema.name())), std::as_bytes(std::span(schema.overload())),
        schema.arguments(), schema.returns()}) {
    hash = (hash * 31) + XXH3_64bits(bytes.data(), bytes.size());
  }
  return hash | 1;
}

}  // namespace optap::preload
