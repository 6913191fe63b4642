// Reading many whole files by path.
#include <cstddef>
#include <cstdlib>
#include <latch>

#include "capi/handles.h"

namespace spate::capi {
namespace {

constexpr size_t min_whole_file_bytes = offsetof(spate_whole_file, result) + sizeof(int64_t);
// So many are open at a time.
constexpr size_t files_per_round = 4096;

struct WholeRead {
  spate_whole_file file{};
  Result<> outcome;
};

Result<> find_memory(spate_whole_file& file) {
  if ((file.buffer != nullptr || file.capacity != 0) && file.length > file.capacity) {
    return fail(ERANGE, "{} has {} bytes, and there is room for {}", file.path, file.length,
                file.capacity);
  }
  file.data = file.buffer != nullptr ? file.buffer : std::malloc(std::max<size_t>(file.length, 1));
  if (file.data == nullptr) {
    return fail(ENOMEM, "there is no memory for the {} bytes of {}", file.length, file.path);
  }
  return {};
}

// As with queues, reads cannot be called back, so running out of memory here ends the process.
void read_round(spate_client& client, std::span<WholeRead> round) noexcept {
  std::vector<WholeRead*> named;
  std::vector<client::Location> locations;
  for (WholeRead& read : round) {
    Result<client::Location> location = locate(read.file.path);
    if (!location) {
      read.outcome = fail(std::move(location).error());
      continue;
    }
    named.push_back(&read);
    locations.push_back(*std::move(location));
  }
  const auto opened = client.library->open_many(client.caller, std::move(locations));

  const auto pending = std::make_shared<std::latch>(named.size());
  std::vector<client::FileRead> reads;
  for (size_t i = 0; i < named.size(); ++i) {
    WholeRead& read = *named[i];
    if (opened[i]) read.file.length = (*opened[i])->inode().length;
    read.outcome = opened[i] ? find_memory(read.file) : fail(opened[i].error());
    if (!read.outcome) {
      pending->count_down();
      continue;
    }
    reads.push_back({opened[i]->get(), 0, Buffer::borrow(read.file.data, read.file.length),
                     [&read, pending](Result<size_t> count) {
                       read.file.length = count.value_or(0);
                       if (!count) read.outcome = fail_about(read.file.path, count.error());
                       pending->count_down();
                     }});
  }
  client.library->read_many(std::move(reads));
  pending->wait();
}

void read_all(spate_client& client, std::span<WholeRead> reads) {
  const auto gave_up = [](const WholeRead& read) {
    return !read.outcome && read.outcome.error().code == EIO;
  };
  while (!reads.empty()) {
    const std::span round = reads.first(std::min(reads.size(), files_per_round));
    reads = reads.subspan(round.size());
    read_round(client, round);
    // Each further round would wait out the deadline again.
    if (std::ranges::all_of(round, gave_up)) {
      for (WholeRead& read : reads) read.outcome = round.back().outcome;
      return;
    }
  }
}

}  // namespace
}  // namespace spate::capi

using namespace spate;
using namespace spate::capi;

int64_t spate_read_files(spate_client* client, spate_whole_file* files, size_t count,
                         size_t file_size) {
  return guarded([&]() -> Result<int64_t> {
    const Hold held = SPATE_TRY(hold(client));
    SPATE_TRY(check_size(file_size, min_whole_file_bytes, "spate_whole_file"));
    if (count > 0) SPATE_TRY(check_present(files, "files"));
    auto* const theirs = reinterpret_cast<std::byte*>(files);
    std::vector<WholeRead> reads(count);
    for (size_t i = 0; i < count; ++i) {
      spate_whole_file& file = reads[i].file;
      SPATE_TRY(copy_in(theirs + i * file_size, file_size, &file, sizeof file, "spate_whole_file"));
      file = {.path = file.path, .buffer = file.buffer, .capacity = file.capacity};
    }
    read_all(*client, reads);

    int64_t failures = 0;
    for (size_t i = 0; i < count; ++i) {
      auto& [file, outcome] = reads[i];
      if (!outcome) {
        if (failures++ == 0) report(outcome.error().code, outcome.error().message);
        if (file.buffer == nullptr) std::free(file.data);
        file.data = nullptr;
        file.result = -outcome.error().code;
      }
      copy_out(&file, sizeof file, theirs + i * file_size, file_size);
    }
    return failures;
  });
}

void spate_free(void* data) { std::free(data); }
