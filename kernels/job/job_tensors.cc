#include "kernels/job/job_tensors.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "kernels/base/number.h"

namespace fkq {
namespace {

constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
constexpr int kLastDescriptor = 1023;
constexpr int kLastMemory = std::numeric_limits<int>::max();

/// A tensor whose type may still depend on the rest of the job.
struct Form {
  std::string key;
  Dims shape;
  Source source;
  std::optional<DType> dtype;
  Order order = Order::strided;
  std::optional<bool> constant;
  /// Unless the values are generated or written out.
  std::optional<DType> file_dtype;
  bool is_uploaded = false;
  std::optional<Dims> strides;
  int alignment = kFullAlignment;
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

/// What reaches the daemon as a file's name can only be that of a resident tensor.
std::string resident_name(std::string_view key, const json::value& path) {
  if (!path.is_string() || !path.get_string().starts_with('@')) {
    refuse("{} is {}, but the daemon opens no files: send this job with `fkq submit`", key, mention(path));
  }
  return tensor_name(path.get_string());
}

void read_resident(const json::value& path, const FindResident& find_resident, Form& form) {
  std::string name = resident_name(form.key, path);
  if (!find_resident) refuse("{} is {}, but no resident tensor can be used here", form.key, mention(path));
  TensorForm found = find_resident(name);
  form.shape = std::move(found.shape);
  form.file_dtype = found.dtype;
  form.is_uploaded = found.is_uploaded;
  form.source = Resident{std::move(name), found.dtype};
}

/// Values behind a descriptor, or in shared memory.
void read_stored(const Fields& fields, Form& form) {
  const auto descriptor = fields.integer("fd", 0, kLastDescriptor);
  const auto* file_shape = fields.find("file_shape");
  form.file_dtype = fields.name<DType>("file_dtype");
  if (!form.file_dtype || file_shape == nullptr) {
    refuse("{} has {}, so it needs file_dtype and file_shape", form.key, descriptor ? "fd" : "memory");
  }
  form.shape = to_shape(form.key, *file_shape);
  const std::int64_t offset = fields.integer("offset", 0, kLargest / 2).value_or(0);
  if (descriptor) {
    form.source = Passed{static_cast<int>(*descriptor), offset, *form.file_dtype};
  } else {
    form.source = Shared{static_cast<int>(*fields.integer("memory", 0, kLastMemory)), offset, *form.file_dtype};
  }
}

/// For tuning a view of a program's memory. The check could not give a place two values, so none may be used twice.
void read_view(const Fields& fields, Form& form) {
  const auto* strides = fields.find("strides");
  const auto alignment = fields.integer("alignment", 1, 1 << 30);
  if (strides == nullptr && !alignment) return;
  if (!std::holds_alternative<Generated>(form.source) || form.order != Order::strided)
    refuse("{} has strides or an alignment, which only a generated tensor without an order can have", form.key);
  if (alignment) form.alignment = static_cast<int>(std::gcd<std::int64_t>(*alignment, kFullAlignment));
  if (strides == nullptr) return;
  if (!strides->is_array() || strides->get_array().size() != form.shape.size())
    refuse("{} is {}, but the shape has {} axes", fields.path("strides"), mention(*strides), form.shape.size());
  Operand view{.shape = form.shape};
  for (const json::value& stride : strides->get_array()) {
    const std::int64_t size = view.shape[view.strides.size()];
    const std::int64_t step =
        to_integer(fields.path("strides"), stride, size > 1 ? 1 : 0, kMostElements / std::max<std::int64_t>(size, 1));
    view.strides.push_back(size > 1 ? step : 0);
  }
  std::int64_t span = 1;
  Axes axes = memory_axes(view);
  std::ranges::reverse(axes);
  for (const int axis : axes) {
    if (view.shape[axis] > 1 && view.strides[axis] < span)
      refuse("{} is {}, which makes the axes of {} overlap", fields.path("strides"), mention(*strides),
             to_text(form.shape));
    span += (view.shape[axis] - 1) * view.strides[axis];
  }
  if (product(form.shape) > 0) form.strides = view.strides;
}

void read_details(const Fields& fields, const FindResident& find_resident, Form& form) {
  fields.allow_only({"shape", "dtype", "seed", "values", "file", "order", "constant", "fd", "memory", "offset",
                     "file_dtype", "file_shape", "strides", "alignment"});
  form.dtype = fields.name<DType>("dtype");
  form.order = fields.name<Order>("order").value_or(Order::strided);
  if (fields.find("constant") != nullptr) form.constant = fields.flag("constant");

  const auto* values = fields.find("values");
  const auto* shape = fields.find("shape");
  const auto seed = fields.integer("seed", 0, kLargest);
  const auto is_given = [&](const char* key) { return fields.find(key) != nullptr; };
  if (std::ranges::count_if(std::array{"values", "seed", "file", "fd", "memory"}, is_given) > 1) {
    refuse("{} can have only one of file, values and seed", form.key);
  }
  if (values != nullptr) {
    read_values(*values, form);
  } else if (const auto* path = fields.find("file")) {
    read_resident(*path, find_resident, form);
  } else if (is_given("fd") || is_given("memory")) {
    read_stored(fields, form);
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

Form read_form(std::string_view key, int role, const json::value& value, const FindResident& find_resident) {
  // Seeds differ by role, so that a and b of one shape are not equal.
  Form form{.key = std::string(key), .source = Generated{~static_cast<std::uint64_t>(role)}};
  if (value.is_array()) {
    form.shape = to_shape(key, value);
  } else if (value.is_object()) {
    const Fields fields(value.get_object(), key);
    read_details(fields, find_resident, form);
    read_view(fields, form);
  } else if (value.is_string()) {
    read_resident(value, find_resident, form);
  } else {
    refuse("{} is {}, but must be a tensor: a file, a shape, or an object with values", key, mention(value));
  }
  return form;
}

/// Float files are rounded to the job's type, and integer files stay integer.
void settle_factor_types(Op op, std::optional<DType> job_dtype, Form& a, Form& b) {
  for (Form* form : {&a, &b}) {
    const auto file_dtype = form->file_dtype;
    if (file_dtype == DType::int32) refuse("{} holds int32 values: convert them to int8 or to a float type", form->key);
    if (!form->dtype) form->dtype = file_dtype == DType::int8 || !job_dtype ? file_dtype : job_dtype;
    if (!form->dtype && form->order != Order::strided) form->dtype = DType::int8;
  }
  if (!a.dtype) a.dtype = b.dtype.value_or(DType::fp32);
  if (!b.dtype) b.dtype = a.dtype;

  for (const Form* form : {&a, &b}) {
    if (form->dtype == DType::int32 || (is_fp8(*form->dtype) && !operation_of(op).takes_fp8) ||
        (form->dtype == DType::int8 && !operation_of(op).takes_int8)) {
      refuse("{} cannot have dtype {} in a {}", form->key, name_of(*form->dtype), name_of(op));
    }
  }
  const bool mixes = a.dtype == DType::int8 || b.dtype == DType::int8 || (is_fp8(*a.dtype) && is_fp8(*b.dtype));
  if (a.dtype != b.dtype && !mixes) {
    refuse("{} is {} but {} is {}: convert one, or for files set dtype to the type that both are rounded to", a.key,
           name_of(*a.dtype), b.key, name_of(*b.dtype));
  }
}

DType default_out_dtype(DType a, DType b) {
  const DType floating = a == DType::int8 ? b : a;
  if (floating == DType::int8) return DType::int32;
  return is_fp8(floating) ? DType::bf16 : floating;
}

void settle_addend_type(int role, DType out_dtype, Form& form) {
  if (!form.dtype) form.dtype = form.file_dtype;
  if (!form.dtype) {
    const bool follows_out = role < kScaleA && is_half(out_dtype) && std::holds_alternative<Generated>(form.source);
    form.dtype = follows_out || out_dtype == DType::fp64 ? out_dtype : DType::fp32;
  }
  if (is_integer(*form.dtype)) {
    refuse("{} is {}, but addends and scales must be of a float type", form.key, name_of(*form.dtype));
  }
}

void settle_offsets_type(Form& form) {
  for (const auto dtype : {form.dtype, form.file_dtype}) {
    if (dtype && dtype != DType::int32) refuse("{} is {}, but must be int32", form.key, name_of(*dtype));
  }
  form.dtype = DType::int32;
}

Operand operand_for(Op op, int role, const Form& form) {
  const DType dtype = *form.dtype;
  if (form.order != Order::strided && (!operation_of(op).has_matrices || role > kB || dtype != DType::int8)) {
    refuse("{} is {} in order {}, but only the int8 factors of a gemm can be interleaved", form.key, name_of(dtype),
           name_of(form.order));
  }
  if (const auto* literal = std::get_if<Literal>(&form.source); literal != nullptr && is_integer(dtype)) {
    for (const double value : literal->values) {
      const double held = dtype == DType::int8 ? to_int8(value) : to_int32(value);
      if (held != value) refuse("{} is {}, but holds {}", form.key, name_of(dtype), value);
    }
  }
  Operand operand =
      form.order == Order::strided ? dense(dtype, form.shape) : interleaved(dtype, form.shape, form.order);
  operand.constant = form.constant.value_or(false);
  if (form.strides) operand.strides = *form.strides;
  operand.alignment = form.alignment;
  if (operand.alignment < size_of(dtype))
    refuse("{} has alignment {}, but a value of {} takes {} bytes", form.key, operand.alignment, name_of(dtype),
           size_of(dtype));
  return operand;
}

/// An uploaded factor is constant if it stands where weights do: as b or w, or as a where that is sparse or b changes.
void settle_constants(Op op, Sparse sparse, Form& a, Form& b) {
  const Operation& operation = operation_of(op);
  if (!b.constant) b.constant = (operation.has_matrices || operation.has_taps) && b.is_uploaded;
  if (!a.constant) a.constant = operation.has_matrices && a.is_uploaded && (sparse == Sparse::a || !*b.constant);
}

void add_resident_destination(const json::value& path, GivenTensors& tensors) {
  std::string name = resident_name("out", path);
  for (const Destination& earlier : tensors.destinations) {
    const auto* resident = std::get_if<Resident>(&earlier);
    if (resident != nullptr && resident->name == name) refuse("out names {} twice", mention(path));
  }
  tensors.destinations.emplace_back(Resident{std::move(name), tensors.out_dtype});
}

void read_destination(const json::value& value, GivenTensors& tensors) {
  if (!value.is_object()) {
    add_resident_destination(value, tensors);
    return;
  }
  const Fields fields(value.get_object(), "out");
  fields.allow_only({"file", "order", "fd", "memory", "offset"});
  if (const auto order = fields.name<Order>("order"); order && order != Order::strided) tensors.out_order = *order;
  const std::int64_t offset = fields.integer("offset", 0, kLargest / 2).value_or(0);
  if (const auto* path = fields.find("file")) {
    add_resident_destination(*path, tensors);
  } else if (const auto descriptor = fields.integer("fd", 0, kLastDescriptor)) {
    tensors.destinations.emplace_back(Passed{static_cast<int>(*descriptor), offset, tensors.out_dtype});
  } else if (const auto memory = fields.integer("memory", 0, kLastMemory)) {
    tensors.destinations.emplace_back(Shared{static_cast<int>(*memory), offset, tensors.out_dtype});
  }
}

void note_resident(const json::value& tensor, std::vector<std::string>& names) {
  if (const auto* text = tensor.if_string(); text != nullptr && text->starts_with('@') && text->size() > 1) {
    names.emplace_back(text->subview(1));
  } else if (const auto* details = tensor.if_object()) {
    for (const auto& item : *details) {
      if (fold_spelling(item.key()) == "file") note_resident(item.value(), names);
    }
  } else if (const auto* parts = tensor.if_array()) {
    for (const json::value& part : *parts) note_resident(part, names);
  }
}

}  // namespace

std::string tensor_name(std::string_view text) {
  if (text.starts_with('@')) text.remove_prefix(1);
  if (text.empty() || text.size() > kLongestName) {
    refuse("a tensor's name has {} bytes, but must have 1 to {}", text.size(), kLongestName);
  }
  return std::string(text);
}

ResidentNames resident_names(const json::value& job) {
  ResidentNames names;
  if (!job.is_object()) return names;
  for (const auto& item : job.get_object()) {
    const std::string key = fold_spelling(item.key());
    if (key == "out") note_resident(item.value(), names.outputs);
    if (is_input_name(key)) note_resident(item.value(), names.inputs);
  }
  return names;
}

GivenTensors read_tensors(Op op, const Fields& fields, const FindResident& find_resident) {
  std::array<std::optional<Form>, kRoleCount> forms;
  for (int role = 0; role < kRoleCount; ++role) {
    const std::string_view key = role_name(op, role);
    if (const auto* value = fields.find(key)) forms[role] = read_form(key, role, *value, find_resident);
    if (role <= kB && !forms[role]) refuse("a {} needs the key {}", name_of(op), key);
  }
  settle_factor_types(op, fields.name<DType>("dtype"), *forms[kA], *forms[kB]);
  settle_constants(op, fields.name<Sparse>("sparse").value_or(Sparse::none), *forms[kA], *forms[kB]);

  GivenTensors tensors;
  tensors.out_dtype = fields.name<DType>("out_dtype").value_or(default_out_dtype(*forms[kA]->dtype, *forms[kB]->dtype));
  for (int role = 0; role < kRoleCount; ++role) {
    if (!forms[role]) continue;
    if (role == kOffsets) settle_offsets_type(*forms[role]);
    if (role > kB && role < kValueRoleCount) settle_addend_type(role, tensors.out_dtype, *forms[role]);
    tensors.inputs[role] = operand_for(op, role, *forms[role]);
    tensors.sources[role] = std::move(forms[role]->source);
  }
  if (const auto* out = fields.find("out")) {
    for (const auto& part : out->is_array() ? out->get_array() : json::array(1, *out)) read_destination(part, tensors);
  }
  return tensors;
}

}  // namespace fkq
