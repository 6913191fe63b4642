#include "cli/json.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "cli/output.h"

namespace spate::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string dump(const Json& json, Json::error_handler_t on_bad_byte) {
  return json.dump(-1, ' ', false, on_bad_byte);
}

bool is_utf8(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return true;
  const Json json = text;
  return dump(json, Json::error_handler_t::replace) == dump(json, Json::error_handler_t::ignore);
}

std::string hexadecimal(std::string_view bytes) {
  std::string digits;
  for (const char c : bytes) digits += fmt::format("{:02x}", static_cast<unsigned char>(c));
  return digits;
}

}  // namespace

struct JsonObject::Tree {
  Json json = Json::object();
};

JsonObject::JsonObject() : tree_(std::make_unique<Tree>()) {}
JsonObject::JsonObject(JsonObject&& other) noexcept = default;
JsonObject& JsonObject::operator=(JsonObject&& other) noexcept = default;
JsonObject::~JsonObject() = default;

JsonObject& JsonObject::set(const std::string& key, std::string_view text) {
  tree_->json[key] = text;
  if (!is_utf8(text)) tree_->json[key + "_hex"] = hexadecimal(text);
  return *this;
}

JsonObject& JsonObject::set(const std::string& key, const std::vector<std::string>& texts) {
  tree_->json[key] = texts;
  if (!std::ranges::all_of(texts, is_utf8)) {
    Json& exact = tree_->json[key + "_hex"] = Json::array();
    for (const std::string& text : texts) exact.push_back(hexadecimal(text));
  }
  return *this;
}

JsonObject& JsonObject::set(const std::string& key, const std::vector<double>& numbers) {
  tree_->json[key] = numbers;
  return *this;
}

JsonObject& JsonObject::set(const std::string& key, const std::vector<uint32_t>& numbers) {
  return set_scalar(key, numbers);
}

JsonObject& JsonObject::set(const std::string& key, const JsonObject& object) {
  tree_->json[key] = object.tree_->json;
  return *this;
}

JsonObject& JsonObject::set(const std::string& key, const std::vector<JsonObject>& objects) {
  Json& array = tree_->json[key] = Json::array();
  for (const JsonObject& object : objects) array.push_back(object.tree_->json);
  return *this;
}

template <class Scalar>
JsonObject& JsonObject::set_scalar(const std::string& key, Scalar scalar) {
  tree_->json[key] = scalar;
  return *this;
}

template JsonObject& JsonObject::set_scalar(const std::string&, bool);
template JsonObject& JsonObject::set_scalar(const std::string&, double);
template JsonObject& JsonObject::set_scalar(const std::string&, int64_t);
template JsonObject& JsonObject::set_scalar(const std::string&, uint64_t);

std::string JsonObject::text() const { return dump(tree_->json, Json::error_handler_t::replace); }

Result<> print_json(const JsonObject& object) { return print(object.text() + "\n"); }

}  // namespace spate::cli
