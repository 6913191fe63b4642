#include "io/disk_engine.h"

#include <cerrno>
#include <climits>

namespace spate::io {

std::span<const iovec> FileOperation::gather() {
  vectors.clear();
  for (const Buffer& part : parts) {
    if (vectors.size() == IOV_MAX) break;
    vectors.push_back({part.data(), part.size()});
  }
  return vectors;
}

std::optional<Result<>> FileOperation::advance(int64_t outcome) {
  if (outcome == -EINTR || outcome == -EAGAIN) return std::nullopt;
  if (outcome < 0) {
    const char* verb = kind == Kind::read ? "read" : kind == Kind::write ? "write" : "sync";
    return fail_system(static_cast<int>(-outcome), fmt::format("cannot {} {}", verb, file->path));
  }
  if (kind == Kind::sync) return Result<>();
  if (outcome == 0) return fail(EIO, "{} ends early, at or before byte {}", file->path, offset);

  auto moved = static_cast<size_t>(outcome);
  offset += moved;
  if (kind == Kind::read) {
    if (moved == into.size()) return Result<>();
    into = into.slice(moved, into.size() - moved);
    return std::nullopt;
  }
  auto part = parts.begin();
  for (; part != parts.end() && part->size() <= moved; ++part) moved -= part->size();
  if (part == parts.end()) return Result<>();
  *part = part->slice(moved, part->size() - moved);
  parts.erase(parts.begin(), part);
  return std::nullopt;
}

}  // namespace spate::io
