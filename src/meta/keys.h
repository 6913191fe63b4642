// Where each record of the file system lies in the store. This is part of the stored format.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "kv/store.h"
#include "wire/ids_generated.h"

namespace spate::meta::keys {

enum class Kind {
  inode,
  counter,
  entry,
  lease,
  open_files,
  outcome,
  intent,
  orphan,
  removal,
  attribute,
  tree,
  tree_counter,
  ended_tree,
  walk,
  detachment,
  removal_level,
  locks,
  seal,
  seal_counter,
  freeze,
  fence_batch,
  revocation,
  watch,
  link,
  object,
  object_key,
  other
};

kv::KeyRange all();
Kind kind_of(std::string_view key);

// What stands for an inode in the keys of inodes, counters, entries and attributes. No two
// have the same.
uint64_t place_of(InodeId id);
// Of an entry's key, that of the directory.
uint64_t place_in(std::string_view key);

std::string format();
std::string next_inode();

std::string inode(InodeId id);
std::string inode_at(uint64_t place);
// Counters beside a directory's inode, which every change to its entries updates without conflict.
std::string modified(InodeId directory);
std::string subdirectories(InodeId directory);

std::string entry(InodeId directory, std::string_view name);
kv::KeyRange entries(InodeId directory);
kv::KeyRange all_entries();
std::string attribute(InodeId id, std::string_view name);
kv::KeyRange attributes(InodeId id);
// Of an entry's or an attribute's key.
std::string_view name_in(std::string_view key);

std::string tree(InodeId top);
std::string tree_bytes(InodeId top);
std::string tree_inodes(InodeId top);

std::string seal(SealId seal);
std::string seal_inodes(SealId seal);
std::string seal_unfenced(SealId seal);
std::string watch(InodeId id);
std::string route_generation();

std::string link(InodeId top);
kv::KeyRange links();
std::string link_count();
std::string link_files(InodeId top);
std::string object(InodeId file);
// name_in() gives the object's key back.
std::string object_key(InodeId link, std::string_view key);
kv::KeyRange object_keys(InodeId link);
std::string peer(std::string_view group, ClientId client);
kv::KeyRange peers();
kv::KeyRange peers(std::string_view group);

std::string token(TokenId id);
kv::KeyRange tokens();
std::string token_count();
std::string token_generation();

std::string lease(ClientId client);
kv::KeyRange leases();
std::string open_files(ClientId client, uint64_t part);
kv::KeyRange open_files(ClientId client);
std::string outcome(ClientId client, uint64_t sequence);
kv::KeyRange outcomes(ClientId client);

// The queues of background work.
std::string intent(InodeId id);
kv::KeyRange intents();
std::string orphan(InodeId id);
kv::KeyRange orphans();
std::string removal(ChainId chain, InodeId id);
kv::KeyRange removals();
kv::KeyRange removals(ChainId chain);
std::string walk(InodeId top, InodeId directory);
kv::KeyRange walks();
kv::KeyRange walks(InodeId top);
std::string ended_tree(InodeId top);
kv::KeyRange ended_trees();
std::string detachment(InodeId top);
kv::KeyRange detachments();
std::string detachment_count();
std::string removal_level(InodeId top, uint64_t depth);
std::string freeze(SealId seal, InodeId directory);
kv::KeyRange freezes();
kv::KeyRange freezes(SealId seal);
std::string fence_batch(SealId seal, InodeId first_file);
kv::KeyRange fence_batches();
kv::KeyRange fence_batches(SealId seal);
std::string revocation(SealId seal);
kv::KeyRange revocations();
std::string release(InodeId file);
kv::KeyRange releases();

// The client of a lease's key, the inode of any queue's key, the id of a token's key, and the chain
// of a removal's key.
ClientId client_in(std::string_view key);
InodeId inode_in(std::string_view key);
TokenId token_in(std::string_view key);
ChainId chain_in(std::string_view key);
// The top directory in the key of a tree, its counters, a walk or a removal's level.
InodeId top_in(std::string_view key);
uint64_t depth_in(std::string_view level_key);
// The seal in the key of its record, its counters or its queues.
SealId seal_in(std::string_view key);

}  // namespace spate::meta::keys
