#include "base/result.h"

#include <system_error>

namespace spate {

std::string error_text(int code) { return std::generic_category().message(code); }

std::unexpected<Error> fail_system(int code, std::string_view subject) {
  return fail(code, "{}: {}", subject, error_text(code));
}

std::unexpected<Error> fail_about(std::string_view subject, const Error& error) {
  return fail(error.code, "{}: {}", subject, error.message);
}

}  // namespace spate
