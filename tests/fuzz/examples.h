// Valid encodings of any table, made from its schema, with every field present.
#pragma once

#include <string>
#include <string_view>

namespace spate::fuzz {

// `schema` is the name of a file in src/wire, without its extension.
std::string example_of(std::string_view schema, std::string_view table);

}  // namespace spate::fuzz
