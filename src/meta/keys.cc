#include "meta/keys.h"

#include "base/random.h"

namespace spate::meta::keys {
namespace {

constexpr size_t tag_bytes = 2;
constexpr size_t number_bytes = 8;

// Numbers are big-endian, so that keys sort as they do.
template <class... Numbers>
std::string make(std::string_view tag, Numbers... numbers) {
  std::string key(tag);
  for (const uint64_t number : {uint64_t{numbers}...}) {
    for (int shift = 56; shift >= 0; shift -= 8) key += static_cast<char>(number >> shift);
  }
  return key;
}

uint64_t number_at(std::string_view key, size_t offset) {
  uint64_t number = 0;
  for (const char byte : key.substr(std::min(offset, key.size()), number_bytes)) {
    number = number << 8 | static_cast<unsigned char>(byte);
  }
  return number;
}

kv::KeyRange under(std::string_view prefix) { return kv::KeyRange::with_prefix(prefix); }

}  // namespace

// Ids are consecutive. Unmixed, all new files would fall on one shard of a distributed store.
uint64_t place_of(InodeId id) { return mix64(raw(id)); }

kv::KeyRange all() { return under("m"); }

Kind kind_of(std::string_view key) {
  constexpr size_t numbered_bytes = tag_bytes + number_bytes;
  if (key.size() < numbered_bytes) return Kind::other;
  if (key.starts_with("mi")) return key.size() == numbered_bytes ? Kind::inode : Kind::counter;
  if (key.starts_with("md")) return Kind::entry;
  if (key.starts_with("ml")) return Kind::lease;
  if (key.starts_with("mh")) return Kind::open_files;
  if (key.starts_with("ma")) return Kind::outcome;
  if (key.starts_with("mt")) return Kind::intent;
  if (key.starts_with("mo")) return Kind::orphan;
  if (key.starts_with("mr")) return Kind::removal;
  if (key.starts_with("me")) return Kind::attribute;
  if (key.starts_with("mq")) return key.size() == numbered_bytes ? Kind::tree : Kind::tree_counter;
  if (key.starts_with("mz")) return Kind::ended_tree;
  if (key.starts_with("mw")) return Kind::walk;
  if (key.starts_with("mx")) return Kind::detachment;
  if (key.starts_with("my")) return Kind::removal_level;
  if (key.starts_with("mk")) return Kind::locks;
  if (key.starts_with("ms")) return key.size() == numbered_bytes ? Kind::seal : Kind::seal_counter;
  if (key.starts_with("mb")) return Kind::freeze;
  if (key.starts_with("mc")) return Kind::fence_batch;
  if (key.starts_with("mu")) return Kind::revocation;
  if (key.starts_with("mv")) return Kind::watch;
  if (key.starts_with("mB")) return Kind::link;
  if (key.starts_with("mO")) return Kind::object;
  if (key.starts_with("mK")) return Kind::object_key;
  return Kind::other;
}

std::string format() { return "mf"; }
std::string next_inode() { return "mn"; }

std::string inode_at(uint64_t place) { return make("mi", place); }
std::string inode(InodeId id) { return inode_at(place_of(id)); }
std::string modified(InodeId directory) { return inode(directory) + 'm'; }
std::string subdirectories(InodeId directory) { return inode(directory) + 's'; }

std::string entry(InodeId directory, std::string_view name) {
  std::string key = make("md", place_of(directory));
  key += name;
  return key;
}
kv::KeyRange entries(InodeId directory) { return under(entry(directory, "")); }
kv::KeyRange all_entries() { return under("md"); }
std::string attribute(InodeId id, std::string_view name) {
  std::string key = make("me", place_of(id));
  key += name;
  return key;
}
kv::KeyRange attributes(InodeId id) { return under(attribute(id, "")); }
std::string_view name_in(std::string_view key) { return key.substr(tag_bytes + number_bytes); }

std::string tree(InodeId top) { return make("mq", raw(top)); }
std::string tree_bytes(InodeId top) { return tree(top) + 'b'; }
std::string tree_inodes(InodeId top) { return tree(top) + 'i'; }

std::string seal(SealId seal) { return make("ms", raw(seal)); }
std::string seal_inodes(SealId id) { return seal(id) + 'i'; }
std::string seal_unfenced(SealId id) { return seal(id) + 'f'; }
std::string watch(InodeId id) { return make("mv", raw(id)); }
std::string route_generation() { return "mg"; }

std::string link(InodeId top) { return make("mB", raw(top)); }
kv::KeyRange links() { return under("mB"); }
std::string link_count() { return "mN"; }
std::string link_files(InodeId top) { return make("mF", raw(top)); }
std::string object(InodeId file) { return make("mO", place_of(file)); }
std::string object_key(InodeId link, std::string_view key) {
  return make("mK", raw(link)).append(key);
}
kv::KeyRange object_keys(InodeId link) { return under(object_key(link, "")); }
std::string peer(std::string_view group, ClientId client) {
  return make(peers(group).begin, raw(client));
}
kv::KeyRange peers() { return under("mP"); }
kv::KeyRange peers(std::string_view group) { return under(std::string("mP").append(group) + '\0'); }

std::string token(TokenId id) { return make("mT", raw(id)); }
kv::KeyRange tokens() { return under("mT"); }
std::string token_count() { return "mC"; }
std::string token_generation() { return "mG"; }

std::string lease(ClientId client) { return make("ml", raw(client)); }
kv::KeyRange leases() { return under("ml"); }
std::string open_files(ClientId client, uint64_t part) { return make("mh", raw(client), part); }
kv::KeyRange open_files(ClientId client) { return under(make("mh", raw(client))); }
std::string outcome(ClientId client, uint64_t sequence) {
  return make("ma", raw(client), sequence);
}
kv::KeyRange outcomes(ClientId client) { return under(make("ma", raw(client))); }

std::string intent(InodeId id) { return make("mt", raw(id)); }
kv::KeyRange intents() { return under("mt"); }
std::string orphan(InodeId id) { return make("mo", raw(id)); }
kv::KeyRange orphans() { return under("mo"); }
std::string removal(ChainId chain, InodeId id) { return make("mr", raw(chain), raw(id)); }
kv::KeyRange removals() { return under("mr"); }
kv::KeyRange removals(ChainId chain) { return under(make("mr", raw(chain))); }
std::string walk(InodeId top, InodeId directory) { return make("mw", raw(top), raw(directory)); }
kv::KeyRange walks() { return under("mw"); }
kv::KeyRange walks(InodeId top) { return under(make("mw", raw(top))); }
std::string ended_tree(InodeId top) { return make("mz", raw(top)); }
kv::KeyRange ended_trees() { return under("mz"); }
std::string detachment(InodeId top) { return make("mx", raw(top)); }
kv::KeyRange detachments() { return under("mx"); }
std::string detachment_count() { return "mp"; }
std::string removal_level(InodeId top, uint64_t depth) { return make("my", raw(top), depth); }
std::string freeze(SealId seal, InodeId directory) { return make("mb", raw(seal), raw(directory)); }
kv::KeyRange freezes() { return under("mb"); }
kv::KeyRange freezes(SealId seal) { return under(make("mb", raw(seal))); }
std::string fence_batch(SealId seal, InodeId first_file) {
  return make("mc", raw(seal), raw(first_file));
}
kv::KeyRange fence_batches() { return under("mc"); }
kv::KeyRange fence_batches(SealId seal) { return under(make("mc", raw(seal))); }
std::string revocation(SealId seal) { return make("mu", raw(seal)); }
kv::KeyRange revocations() { return under("mu"); }
std::string release(InodeId file) { return make("mR", raw(file)); }
kv::KeyRange releases() { return under("mR"); }

uint64_t place_in(std::string_view key) { return number_at(key, tag_bytes); }
ClientId client_in(std::string_view key) { return ClientId{number_at(key, tag_bytes)}; }
InodeId inode_in(std::string_view key) {
  return InodeId{number_at(key, key.size() - number_bytes)};
}
TokenId token_in(std::string_view key) { return TokenId{number_at(key, tag_bytes)}; }
ChainId chain_in(std::string_view key) { return static_cast<ChainId>(number_at(key, tag_bytes)); }
InodeId top_in(std::string_view key) { return InodeId{number_at(key, tag_bytes)}; }
uint64_t depth_in(std::string_view level_key) {
  return number_at(level_key, tag_bytes + number_bytes);
}
SealId seal_in(std::string_view key) { return SealId{number_at(key, tag_bytes)}; }

}  // namespace spate::meta::keys
