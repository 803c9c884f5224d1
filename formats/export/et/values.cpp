#include "formats/export/et/values.hpp"

namespace optap::et {
namespace {

using exports::ValueTemplate;
using Hole = ValueTemplate::Hole;
using Kind = trace::Number::Kind;

/// Walks the values in the order that numbers their holes.
class ValueWriter {
 public:
  explicit ValueWriter(ValueTemplate& out) : out_(out) {}

  void operator()(const trace::Value& value) { std::visit(*this, value.is); }

  void operator()(const trace::None& /*unused*/) { out_.add_string("<None>"); }
  void operator()(const trace::Boolean& boolean) { out_.add_bool(boolean.value); }
  void operator()(const trace::Text& string) { out_.add_string(string.bytes); }
  void operator()(const trace::Device& device) { out_.add_string(device.name); }
  void operator()(const trace::Opaque& opaque) { out_.add_string('<' + opaque.kind + '>'); }
  void operator()(const trace::UndefinedTensor& /*unused*/) {
    out_ << "[0";
    end_tensor({0, 0, 0, 0}, "");
  }

  void operator()(const trace::Sequence& sequence) {
    out_.add_list(sequence.elements, [this](const trace::Value& element) { (*this)(element); });
  }

  void operator()(const trace::Number& number) {
    if (number.kind != Kind::complex) return out_.add_number(number.kind, numbers_++, Hole::real);
    out_.add_string("<ComplexDouble>");  // The format has no form for its value.
    numbers_ += 2;
  }

  void operator()(const trace::Tensor& tensor) {
    const std::size_t index = tensors_++;
    const std::size_t offset = numbers_++;
    out_ << "[";
    out_.add_hole(Hole::tensor_id, index);
    if (!tensor.has_storage || !tensor.sizes) return end_tensor({0, 0, 0, 0}, "");
    std::uint64_t elements = 1;
    for (const std::int64_t size : *tensor.sizes) elements *= static_cast<std::uint64_t>(size);
    out_.add_comma().add_hole(Hole::storage_id, index);
    out_.add_comma().add_hole(Hole::integer, offset);
    end_tensor({elements, tensor.item_size}, tensor.device.value_or(""));
  }

 private:
  void end_tensor(std::initializer_list<std::uint64_t> numbers, std::string_view device) {
    for (const std::uint64_t number : numbers) out_.add_comma() << std::to_string(number);
    out_.add_comma().add_string(device);
    out_ << "]";
  }

  ValueTemplate& out_;
  std::size_t numbers_ = 0;
  std::size_t tensors_ = 0;
};

void add_type(ValueTemplate& out, const trace::Value& value) {
  constexpr std::string_view kNumberTypes[] = {"Int", "UInt", "Double", "ComplexDouble"};
  std::visit(
      trace::Overloaded{
          [&](const trace::None&) { out << "None"; },
          [&](const trace::Boolean&) { out << "Bool"; },
          [&](const trace::Number& number) { out << kNumberTypes[static_cast<int>(number.kind)]; },
          [&](const trace::Text&) { out << "String"; },
          [&](const trace::Device&) { out << "Device"; },
          [&](const trace::Opaque& opaque) { out << opaque.kind; },
          [&](const trace::UndefinedTensor&) { out << "Tensor(nullptr (uninitialized))"; },
          [&](const trace::Tensor& tensor) { out << "Tensor(" << tensor.dtype << ")"; },
          [&](const trace::Sequence& sequence) {
            out << (sequence.tuple ? "Tuple" : "GenericList");
            out.add_list(sequence.elements, [&](const auto& element) { add_type(out, element); });
          },
      },
      value.is);
}

}  // namespace

void add_list_of(ValueTemplate& out, const trace::Signature& signature, List which) {
  ValueWriter write_value(out);
  out.add_list(signature.values(), [&](const trace::Value& value) {
    switch (which) {
      case List::values:
        return write_value(value);
      case List::shapes:
        return out.add_extents(value, &trace::Tensor::sizes);
      case List::strides:
        return out.add_extents(value, &trace::Tensor::strides);
      case List::types:
        ValueTemplate type;
        add_type(type, value);
        out.add_string(type.text());
    }
  });
}

void add_values(ValueTemplate& out, const trace::Signature& signature) {
  add_list_of(out << R"({"values":)", signature, List::values);
  add_list_of(out << R"(,"shapes":)", signature, List::shapes);
  add_list_of(out << R"(,"types":)", signature, List::types);
  add_list_of(out << R"(,"strides":)", signature, List::strides);
  out << "}";
}

}  // namespace optap::et
