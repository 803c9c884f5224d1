#include "formats/import/et/values.hpp"

#include <bit>
#include <cstdlib>

#include "formats/import/kineto/values.hpp"

namespace optap::imports {
namespace {

using trace::Value;

/// Takes the first type off "Int,GenericList[Int,Int]".
std::string_view take_type(std::string_view& types) {
  std::size_t length = 0;
  for (int depth = 0; length < types.size() && (depth > 0 || types[length] != ','); ++length) {
    if (types[length] == '[' || types[length] == '(') ++depth;
    if (types[length] == ']' || types[length] == ')') --depth;
  }
  const std::string_view type = types.substr(0, length);
  types.remove_prefix(std::min(length + 1, types.size()));
  return type;
}

Field if_list(const Field& field) {
  return field && field.value->is_array() ? field : Field{field.name, std::nullopt};
}

class NodeValueReader {
 public:
  explicit NodeValueReader(Values& out) : out_(out) {}

  Value read(std::string_view type, const Field& value, const Field& shape, const Field& strides) {
    constexpr std::string_view kTensor = "Tensor(";
    if (type.starts_with(kTensor) && type.ends_with(')')) {
      return tensor(type.substr(kTensor.size(), type.size() - kTensor.size() - 1), value, shape,
                    strides);
    }
    if (type == "Int" || type == "UInt") {
      out_.numbers.push_back(static_cast<std::uint64_t>(value.integer()));
      return {trace::Number{type == "Int" ? trace::Number::Kind::integer
                                          : trace::Number::Kind::unsigned_integer}};
    }
    if (type == "None") return {trace::None{}};
    if (type == "Double" && !value.value->is_null()) return real(value);
    if (type == "Bool") return {trace::Boolean{value.as<bool>("true or false, as its type says")}};
    if (type == "String") return {trace::Text{std::string(value.text())}};
    if (type == "Device") return {trace::Device{std::string(value.text())}};
    const std::size_t open = type.find('[');
    if (open == std::string_view::npos || !type.ends_with(']') || !value.value->is_array())
      return {trace::Opaque{std::string(type)}};

    trace::Sequence list{.tuple = type.starts_with("Tuple")};
    std::string_view types = type.substr(open + 1, type.size() - open - 2);
    Items items(value);
    Items each_shape(if_list(shape));
    Items each_stride(if_list(strides));
    while (const Field item = items.next()) {
      if (out_.has_room(list))
        list.elements.push_back(
            read(take_type(types), item, each_shape.next(), each_stride.next()));
    }
    return {std::move(list)};
  }

 private:
  /// What is not finite is written as a string.
  Value real(const Field& value) {
    const double number = value.value->is_string()
                              ? std::strtod(std::string(value.text()).c_str(), nullptr)
                              : value.real();
    out_.numbers.push_back(std::bit_cast<std::uint64_t>(number));
    return {trace::Number{trace::Number::Kind::real}};
  }

  Value tensor(std::string_view dtype, const Field& value, const Field& shape,
               const Field& strides) {
    if (dtype.starts_with("nullptr")) return {trace::UndefinedTensor{}};
    Items fields(value);
    const auto id = static_cast<std::uint64_t>(fields.next().integer());
    const auto storage = static_cast<std::uint64_t>(fields.next().integer());
    out_.tensors.push_back({id, storage});
    out_.numbers.push_back(static_cast<std::uint64_t>(fields.next().integer()));
    fields.next();  // This skips the number of elements.
    trace::Tensor tensor{.dtype = std::string(dtype),
                         .item_size = static_cast<std::uint8_t>(fields.next().integer()),
                         .sizes = extents_of(shape),
                         .strides = extents_of(strides)};
    tensor.has_storage = tensor.item_size != 0;
    if (const std::string_view device = fields.next().text(); !device.empty())
      tensor.device = device;
    if (!tensor.sizes || (tensor.strides && tensor.strides->size() != tensor.sizes->size()))
      tensor.strides.reset();
    return {std::move(tensor)};
  }

  Values& out_;
};

}  // namespace

Values values_of(const NodeLists& lists) {
  Values out;
  if (!lists.values) return out;
  out.coverage = trace::Coverage::complete;
  NodeValueReader reader(out);
  Items values(lists.values);
  Items types(lists.types);
  Items shapes(lists.shapes);
  Items strides(lists.strides);
  while (const Field value = values.next()) {
    if (out.values.size() == kLongestList) return {.coverage = trace::Coverage::lost};
    const Field type = types.next();
    if (!type) throw BadValue("a value has no type");
    out.values.push_back(reader.read(type.text(), value, shapes.next(), strides.next()));
  }
  return out;
}

}  // namespace optap::imports
