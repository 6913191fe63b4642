#include "cli/bench_dataset.h"

#include <cstring>

#include "base/random.h"
#include "base/thread_pool.h"
#include "base/wait.h"
#include "cli/progress.h"
#include "cli/volume.h"

namespace spate::cli {
namespace {

constexpr uint64_t files_per_folder = 1000;
// Small files wait on syncs, which many in flight share.
constexpr unsigned max_writer_threads = 128;
constexpr uint64_t max_writer_bytes = 256 * mib;

Result<> ensure_directory(client::Client& client, const wire::CallerT& caller, std::string path) {
  const Result<wire::InodeT> made = client.make_directory(caller, {.path = std::move(path)}, 0755);
  if (!made && made.error().code != EEXIST) return fail(made.error());
  return {};
}

}  // namespace

Result<> for_each_number(uint64_t count, unsigned threads,
                         const std::function<Result<>(unsigned thread, uint64_t number)>& work) {
  std::atomic<uint64_t> next = 0;
  std::vector<Result<>> outcomes(threads);
  std::vector<std::thread> running;
  running.reserve(threads);
  for (unsigned thread = 0; thread < threads; ++thread) {
    running.push_back(start_thread("bench", [&, thread] {
      for (uint64_t number = next++; number < count; number = next++) {
        outcomes[thread] = work(thread, number);
        if (!outcomes[thread]) next = count;
      }
    }));
  }
  for (std::thread& thread : running) thread.join();
  for (const Result<>& outcome : outcomes) SPATE_TRY(outcome);
  return {};
}

BenchDataset::BenchDataset(const std::string& folder, uint64_t files, uint64_t file_bytes)
    : files_(files),
      file_bytes_(file_bytes),
      name_(fmt::format("spate-bench-{}x{}", files, file_bytes)),
      path_(join_path(folder, name_)) {}

std::string BenchDataset::file_path(const std::string& top, uint64_t number) const {
  return fmt::format("{}/{}/{}.dat", top, number / files_per_folder, number);
}

void BenchDataset::fill(uint64_t number, const Buffer& bytes) const {
  Random random(mix64(number));
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(uint64_t)) {
    const uint64_t noise = random.next();
    if (bytes.size() - offset >= sizeof noise) {
      std::memcpy(bytes.data() + offset, &noise, sizeof noise);
    } else {
      std::memcpy(bytes.data() + offset, &noise, bytes.size() - offset);
    }
  }
}

Result<> BenchDataset::write(client::Client& client, const std::string& top,
                             uint64_t number) const {
  const std::shared_ptr<client::File> file = SPATE_TRY(
      client.open(caller_, {.path = file_path(top, number)}, {.write = true, .create = true}));
  // An interrupted run has made it already.
  if (file->inode().length == file_bytes_) return {};
  const Buffer bytes = Buffer::allocate_pages(file_bytes_);
  fill(number, bytes);
  return wait_for([&](Callback<> done) { file->write(0, bytes, std::move(done)); });
}

Result<bool> BenchDataset::lay_out(client::Client& client) const {
  const Result<wire::InodeT> found = client.stat(caller_, {.path = path_}, true);
  if (found) return !found->seals.empty();
  if (found.error().code != ENOENT) return fail(found.error());

  const std::string top = path_ + ".partial";
  SPATE_TRY(ensure_directory(client, caller_, top));
  const auto threads = static_cast<unsigned>(
      std::min({files_, uint64_t{max_writer_threads}, max_writer_bytes / (file_bytes_ + 1)}));
  Progress progress("laid out");
  SPATE_TRY(
      for_each_number((files_ - 1) / files_per_folder + 1, threads, [&](unsigned, uint64_t n) {
        return ensure_directory(client, caller_, fmt::format("{}/{}", top, n));
      }));
  SPATE_TRY(for_each_number(files_, threads, [&](unsigned, uint64_t number) -> Result<> {
    SPATE_TRY(write(client, top, number));
    progress.add_file();
    progress.add_bytes(file_bytes_);
    return {};
  }));
  SPATE_TRY(client.rename(caller_, {.path = top}, {.path = path_}, client::Rename::no_replace));
  return false;
}

Result<> BenchDataset::read(client::Client& client, uint64_t number) const {
  const std::string path = file_path(path_, number);
  const std::shared_ptr<client::File> file =
      SPATE_TRY(client.open(caller_, {.path = path}, {.read = true}));
  const Buffer bytes = Buffer::allocate(file_bytes_);
  const size_t count = SPATE_TRY(
      wait_for<size_t>([&](Callback<size_t> done) { file->read(0, bytes, std::move(done)); }));
  const Buffer expected = Buffer::allocate(file_bytes_);
  fill(number, expected);
  if (count != file->inode().length || bytes.slice(0, count).view() != expected.view()) {
    return fail(EIO, "{} does not hold what `spate bench` wrote", path);
  }
  return {};
}

}  // namespace spate::cli
