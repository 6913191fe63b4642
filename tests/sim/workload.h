// Clients that write, punch, truncate, remove, read and map a few chunks, and the record of what
// they saw. It also plays meta: it issues grants and epochs, and sees each cut through.
#pragma once

#include <deque>
#include <set>

#include "sim/client.h"
#include "sim/cluster.h"
#include "sim/contents.h"

namespace spate::sim {

class Workload {
 public:
  // The cluster must have its chains.
  Workload(World& world, Network& network, Cluster& cluster);

  // The first is meta's, and only cuts.
  std::deque<Client> clients;

  // Begins a few operations within `spread`, most on one chunk, which it returns.
  wire::ChunkKey burst(Duration spread);
  uint64_t succeeded() const { return succeeded_; }
  // Whether every callback has run, apart from those lost in a crash, and every cut is finished.
  bool is_idle() const;
  std::set<ChainId> chains_used() const;

  // These two are for a cluster without faults, where nothing may fail.
  void read_everything();
  void remove_everything();

  void check_histories() const;

 private:
  struct Chunk {
    wire::ChunkKey key;
    std::deque<Operation> history;
  };

  struct File {
    InodeId inode;
    Contents contents;
    std::vector<Chunk> chunks;
    Epoch epoch = Epoch::first;
    bool removed = false;
    // The last cut: the chains that have yet to do it, and its places in the histories.
    wire::Cut cut;
    std::set<ChainId> uncut;
    std::vector<Operation*> cut_operations;
    // The grant that each client holds on to, until storage refuses it.
    std::map<const Client*, client::GrantPtr> grants;

    Epoch fenced_epoch() const { return uncut.empty() ? epoch : Epoch{raw(epoch) - 1}; }
  };

  File& create_file();
  void operate(File& file, Chunk& chunk);
  Operation& begin(Chunk& chunk, Operation::Kind kind, uint32_t first, uint32_t limit);
  void end(const Chunk& chunk, Operation& operation);

  void read(Client& client, File& file, Chunk& chunk, uint32_t first, uint32_t limit);
  void map(Client& client, File& file, Chunk& chunk);
  void on_failed_read(Client& client, File& file, const Chunk& chunk, const wire::GrantT& grant,
                      const Error& error);
  // Or punches, by `kind`.
  void write(Client& client, File& file, Chunk& chunk, Operation::Kind kind, uint32_t first,
             uint32_t limit);
  client::GrantPtr make_grant(const File& file, uint32_t write_reach) const;
  void authorize(Client& client, File& file, Operation& write, const client::GrantPtr& refused,
                 Callback<client::GrantPtr> done);

  void cut(File& file, uint32_t index, uint32_t cell);
  void remove(File& file);
  void send_cut(File& file, ChainId chain);
  void finish_cut(File& file);

  World& world_;
  Cluster& cluster_;
  const unsigned write_percent_;
  const unsigned punch_percent_;  // Of the writes.
  const unsigned cut_percent_;
  std::deque<File> files_;
  std::vector<File*> open_files_;
  size_t about_to_begin_ = 0;
  uint64_t moment_ = 0;
  Cell next_write_ = first_write;
  uint64_t succeeded_ = 0;
  bool reads_must_succeed_ = false;
};

}  // namespace spate::sim
