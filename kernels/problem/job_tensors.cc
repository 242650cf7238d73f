#include "kernels/problem/job_tensors.h"

#include <cmath>
#include <limits>

namespace fkq {
namespace {

constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
constexpr int kLastDescriptor = 1023;

/// A tensor whose type may still depend on the rest of the job.
struct Form {
  std::string key;
  Dims shape;
  Source source;
  std::optional<DType> dtype;
  Order order = Order::strided;
  bool constant = false;

  [[nodiscard]] std::optional<DType> file_dtype() const {
    const auto* passed = std::get_if<Passed>(&source);
    return passed != nullptr ? std::optional(passed->dtype) : std::nullopt;
  }
};

void flatten(const std::string& key, const json::value& value, const Dims& shape, std::size_t axis, Literal& literal) {
  if (axis == shape.size()) {
    if (!value.is_number()) refuse("{}.values holds {} where a number belongs", key, mention(value));
    literal.values.push_back(value.to_number<double>());
    return;
  }
  if (!value.is_array() || std::ssize(value.get_array()) != shape[axis]) {
    refuse("{}.values is ragged: it holds {} where a list of {} belongs", key, mention(value), shape[axis]);
  }
  for (const auto& item : value.get_array()) flatten(key, item, shape, axis + 1, literal);
}

void read_values(const json::value& values, Form& form) {
  for (const json::value* level = &values; level != nullptr && level->is_array();) {
    form.shape.push_back(std::ssize(level->get_array()));
    level = level->get_array().if_contains(0);
  }
  require_countable(form.key, form.shape);
  flatten(form.key, values, form.shape, 0, form.source.emplace<Literal>());
}

[[noreturn]] void refuse_path(std::string_view key, const json::value& path) {
  if (path.is_string() && path.get_string().starts_with('@')) {
    refuse("{} is {}, but this version of fkq keeps no tensors on the device", key, mention(path));
  }
  refuse("{} is {}, but the daemon opens no files: send this job with `fkq submit`", key, mention(path));
}

void read_details(const Fields& fields, Form& form) {
  fields.allow_only(
      {"shape", "dtype", "seed", "values", "file", "order", "constant", "fd", "offset", "file_dtype", "file_shape"});
  if (const auto* path = fields.find("file")) refuse_path(form.key, *path);
  form.dtype = fields.name<DType>("dtype");
  form.order = fields.name<Order>("order").value_or(Order::strided);
  form.constant = fields.flag("constant");

  const auto* values = fields.find("values");
  const auto* shape = fields.find("shape");
  const auto descriptor = fields.integer("fd", 0, kLastDescriptor);
  const auto seed = fields.integer("seed", 0, kLargest);
  if ((values != nullptr && descriptor) || (seed && (values != nullptr || descriptor))) {
    refuse("{} can have only one of file, values and seed", form.key);
  }
  if (values != nullptr) {
    read_values(*values, form);
  } else if (descriptor) {
    const auto dtype = fields.name<DType>("file_dtype");
    const auto* file_shape = fields.find("file_shape");
    if (!dtype || file_shape == nullptr) refuse("{} has fd, so it needs file_dtype and file_shape", form.key);
    form.shape = to_shape(form.key, *file_shape);
    form.source = Passed{static_cast<int>(*descriptor), fields.integer("offset", 0, kLargest / 2).value_or(0), *dtype};
  } else if (shape == nullptr) {
    refuse("{} needs one of shape, file and values", form.key);
  } else if (seed) {
    form.source = Generated{static_cast<std::uint64_t>(*seed)};
  }

  if (shape == nullptr) {
    if (form.order != Order::strided) refuse("{} has order {}, so it needs a shape", form.key, name_of(form.order));
    return;
  }
  const std::int64_t held = product(form.shape);
  form.shape = to_shape(fields.path("shape"), *shape);
  if (form.order != Order::strided && form.shape.size() < 2) {
    refuse("{} has order {}, but its shape {} is no matrix", form.key, name_of(form.order), to_text(form.shape));
  }
  const bool is_strided = form.order == Order::strided;
  const std::int64_t needed =
      is_strided ? product(form.shape) : interleaved(DType::int8, form.shape, form.order).span();
  if (!std::holds_alternative<Generated>(form.source) && held != needed) {
    refuse("{} holds {} values, but shape {} in order {} needs {}", form.key, held, to_text(form.shape),
           name_of(form.order), needed);
  }
}

Form read_form(std::string_view key, int role, const json::value& value) {
  // Seeds differ by role, so that a and b of one shape are not equal.
  Form form{.key = std::string(key), .source = Generated{~static_cast<std::uint64_t>(role)}};
  if (value.is_array()) {
    form.shape = to_shape(key, value);
  } else if (value.is_object()) {
    read_details(Fields(value.get_object(), key), form);
  } else if (value.is_string()) {
    refuse_path(key, value);
  } else {
    refuse("{} is {}, but must be a tensor: a file, a shape, or an object with values", key, mention(value));
  }
  return form;
}

/// Float files are rounded to the job's type, and integer files stay integer.
void settle_factor_types(Op op, std::optional<DType> job_dtype, Form& a, Form& b) {
  for (Form* form : {&a, &b}) {
    const auto file_dtype = form->file_dtype();
    if (file_dtype == DType::int32) refuse("{} holds int32 values: convert them to int8 or to a float type", form->key);
    if (!form->dtype) form->dtype = file_dtype == DType::int8 || !job_dtype ? file_dtype : job_dtype;
    if (!form->dtype && form->order != Order::strided) form->dtype = DType::int8;
  }
  if (!a.dtype) a.dtype = b.dtype.value_or(DType::fp32);
  if (!b.dtype) b.dtype = a.dtype;

  for (const Form* form : {&a, &b}) {
    if (form->dtype == DType::int32 || (op == Op::conv && is_fp8(*form->dtype))) {
      refuse("{} cannot have dtype {} in a {}", form->key, name_of(*form->dtype), name_of(op));
    }
  }
  const bool mixes = a.dtype == DType::int8 || b.dtype == DType::int8 || (is_fp8(*a.dtype) && is_fp8(*b.dtype));
  if (a.dtype != b.dtype && !mixes) {
    refuse("{} is {} but {} is {}: set dtype to the type that both should be rounded to", a.key, name_of(*a.dtype),
           b.key, name_of(*b.dtype));
  }
}

DType default_out_dtype(DType a, DType b) {
  const DType floating = a == DType::int8 ? b : a;
  if (floating == DType::int8) return DType::int32;
  return is_fp8(floating) ? DType::bf16 : floating;
}

void settle_addend_type(int role, DType out_dtype, Form& form) {
  if (!form.dtype) form.dtype = form.file_dtype();
  if (!form.dtype) {
    const bool follows_out = role < kScaleA && is_half(out_dtype) && std::holds_alternative<Generated>(form.source);
    form.dtype = follows_out || out_dtype == DType::fp64 ? out_dtype : DType::fp32;
  }
  if (is_integer(*form.dtype)) {
    refuse("{} is {}, but addends and scales must be of a float type", form.key, name_of(*form.dtype));
  }
}

GivenTensor finish(Op op, int role, Form form) {
  const DType dtype = *form.dtype;
  if (form.order != Order::strided && (op != Op::gemm || role > kB || dtype != DType::int8)) {
    refuse("{} is {} in order {}, but only the int8 factors of a gemm can be interleaved", form.key, name_of(dtype),
           name_of(form.order));
  }
  if (const auto* literal = std::get_if<Literal>(&form.source); literal != nullptr && dtype == DType::int8) {
    for (const double value : literal->values) {
      if (value != std::trunc(value) || value < -128 || value > 127)
        refuse("{} is int8, but holds {}", form.key, value);
    }
  }
  Operand operand =
      form.order == Order::strided ? dense(dtype, form.shape) : interleaved(dtype, form.shape, form.order);
  operand.constant = form.constant;
  return {std::move(operand), std::move(form.source)};
}

void read_destination(const json::value& value, GivenTensors& tensors) {
  if (!value.is_object()) refuse_path("out", value);
  const Fields fields(value.get_object(), "out");
  fields.allow_only({"file", "order", "fd"});
  if (const auto* path = fields.find("file")) refuse_path("out", *path);
  if (const auto order = fields.name<Order>("order"); order && order != Order::strided) tensors.out_order = *order;
  if (const auto descriptor = fields.integer("fd", 0, kLastDescriptor)) {
    tensors.destinations.push_back(static_cast<int>(*descriptor));
  }
}

}  // namespace

GivenTensors read_tensors(Op op, const Fields& fields) {
  std::array<std::optional<Form>, kRoleCount> forms;
  for (int role = 0; role < kRoleCount; ++role) {
    const std::string_view key = role_name(op, role);
    if (const auto* value = fields.find(key)) forms[role] = read_form(key, role, *value);
    if (role <= kB && !forms[role]) refuse("a {} needs the key {}", name_of(op), key);
  }
  settle_factor_types(op, fields.name<DType>("dtype"), *forms[kA], *forms[kB]);

  GivenTensors tensors;
  tensors.out_dtype = fields.name<DType>("out_dtype").value_or(default_out_dtype(*forms[kA]->dtype, *forms[kB]->dtype));
  for (int role = 0; role < kRoleCount; ++role) {
    if (!forms[role]) continue;
    if (role > kB) settle_addend_type(role, tensors.out_dtype, *forms[role]);
    tensors.inputs[role] = finish(op, role, *std::move(forms[role]));
  }
  if (const auto* out = fields.find("out")) {
    for (const auto& part : out->is_array() ? out->get_array() : json::array(1, *out)) read_destination(part, tensors);
  }
  return tensors;
}

}  // namespace fkq
