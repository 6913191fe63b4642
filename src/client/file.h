// An open file. Thread-safe. Operations keep it alive until they complete. Callbacks run on one of
// the client's threads, or inside the call if there is nothing to wait for; they must not block.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/buffer.h"
#include "base/result.h"
#include "client/room.h"
#include "client/write_order.h"
#include "wire/meta.h"

namespace spate::client {

struct ChunkRead;
struct ChunkWrite;
struct Context;
class FileState;
class WriteBehind;

// Whether a change may still begin, asked once it has nothing more to wait for. It must neither
// block nor call the file.
using Permit = std::function<Result<>()>;

class File : public std::enable_shared_from_this<File> {
 public:
  // `chains` is the file's stripe.
  File(Context& context, const wire::OpenReplyT& opened, std::vector<ChainId> chains);
  ~File();

  // The latest attributes that this client knows, with its own writes counted in.
  wire::InodeT inode() const;
  // Blocks until inode() is as new as the meta servers' was at the call.
  Result<> revalidate();

  // Reads straight into the caller's memory, and gives the count: short only at the end of the
  // file.
  void read(uint64_t offset, Buffer into, Callback<size_t> done);

  // Writes straight from the caller's memory. By success the bytes are on stable storage on every
  // replica, and the file's length and mtime reflect them. EFBIG past the largest size of a file,
  // and EDQUOT, with nothing written, if it would grow the file past a quota. EPERM once it has
  // been sealed.
  void write(uint64_t offset, Buffer data, Callback<> done);

  // Blocks until every write begun is over, buffered ones too, and the file's length and mtime
  // reflect them. Call it before letting go of a file that was written.
  Result<> flush();
  void flush(Callback<> done);
  // Whether flush() would have nothing to wait for.
  bool is_flushed() const;
  // Whether anyone has opened it for writing since this client came to have it open.
  bool was_opened_to_write() const;

  // Whether its bytes are known to stay as they are in this epoch: it is sealed, or backed.
  bool is_immutable() const;

  // The rest is for this folder.

  // read(), but leaves the chunks' reads in `batch` for the caller to give to the data path.
  void plan_read(uint64_t offset, Buffer into, Callback<size_t> done,
                 std::vector<ChunkRead>& batch);
  // Stores bytes that lie within one chunk, and gives their epoch. Never calls back from inside.
  void store(uint64_t offset, Buffer data, Callback<Epoch> done);
  // Likewise, but makes them a hole.
  void punch(uint64_t offset, uint32_t size, Callback<Epoch> done);
  Result<> check_write(uint64_t offset, size_t size) const;
  // After FileState::claim_room(end) gave another verdict than `fits`: publishes the writes through
  // `earlier` if need be, and claims again. The caller keeps the file alive until `done`.
  void wait_for_room(uint64_t end, Room::Verdict verdict, WriteOrder::Ticket earlier,
                     Callback<> done);

  InodeId id() const { return id_; }
  const std::vector<ChainId>& chains() const { return chains_; }
  uint32_t chunk_bytes() const { return chunk_bytes_; }
  Context& context() const { return context_; }
  FileState& state() const { return *state_; }
  WriteBehind& write_behind() const { return *write_behind_; }

 private:
  struct Reading;
  bool is_sealed() const;
  void plan_attempt(const std::shared_ptr<Reading>& reading, std::vector<ChunkRead>& batch);
  void finish_attempt(const std::shared_ptr<Reading>& reading);
  void load_and_read(const std::shared_ptr<Reading>& reading);
  void renew_and_read(std::shared_ptr<Reading> reading);
  void read_again(const std::shared_ptr<Reading>& reading);
  struct Writing;
  void store_pieces(const std::shared_ptr<Writing>& writing, const Result<>& admitted);
  ChunkWrite change_at(uint64_t offset, Callback<Epoch> done) const;

  Context& context_;
  const InodeId id_;
  const uint32_t chunk_bytes_;
  const std::vector<ChainId> chains_;
  const std::shared_ptr<FileState> state_;
  const std::unique_ptr<WriteBehind> write_behind_;
};

}  // namespace spate::client
