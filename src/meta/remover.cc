#include "meta/remover.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "meta/keys.h"
#include "meta/naming.h"
#include "meta/path.h"

namespace spate::meta {
namespace {

// Few, because the rest of a page is dropped on entering a subdirectory.
constexpr size_t entries_per_read = 16;
constexpr std::string_view lost_and_found = "lost+found";

// `unique` is a number that nobody could have foreseen.
Result<std::string> free_name(Inodes& inodes, InodeId directory, std::string name, InodeId unique) {
  if (!SPATE_TRY(inodes.look_up(directory, name))) return name;
  const std::string suffix = fmt::format(".kept-{}", raw(unique));
  name = name.substr(0, wire::max_name_bytes - suffix.size()) + suffix;
  if (!SPATE_TRY(inodes.look_up(directory, name))) return name;
  return fail(EEXIST, "the name {} is taken", printable(name));
}

// What is put there loses the protection of its old ancestors, so an ordinary user's won't do.
Result<Inode> open_lost_and_found(Trees& trees, InodeId fresh_id) {
  Inodes& inodes = trees.inodes();
  const Inode root = SPATE_TRY(inodes.load(InodeId::root));
  const std::optional<Inode> found = SPATE_TRY(inodes.look_up(root.id, lost_and_found));
  if (found && is_directory(*found) && found->seals.empty() &&
      (found->uid == 0 || found->uid == root.uid)) {
    return *found;
  }

  const std::string name =
      SPATE_TRY(free_name(inodes, root.id, std::string(lost_and_found), fresh_id));
  Inode made = new_inode(fresh_id, wire::FileKind::directory, inodes.now_ns());
  made.mode = 0700;
  made.uid = root.uid;
  made.gid = root.gid;
  SPATE_TRY(add_first_name(trees, root, name, made));
  SPATE_TRY(inodes.save(made));
  return made;
}

// Gives its new path.
Result<std::string> put_back(Trees& trees, Inode top, InodeId old_parent, InodeId fresh_id) {
  Inodes& inodes = trees.inodes();
  std::optional<Inode> home = SPATE_TRY(inodes.find(old_parent));
  if (!home || !home->seals.empty() || !SPATE_TRY(inodes.contains(InodeId::root, *home))) {
    home = SPATE_TRY(open_lost_and_found(trees, fresh_id));
  }
  const std::string name = SPATE_TRY(free_name(inodes, home->id, top.name, fresh_id));
  SPATE_TRY(add_name(trees, *home, name, top));
  return path_to(inodes, top.id);
}

struct RemovalOutcome {
  size_t entries_removed = 0;
  // Where the directory is, if it was put back.
  std::string kept_at;
  uint32_t uid = 0;
};

// One transaction's share of a depth-first removal. The way down is stored a level a key, and only
// the deepest is in memory. Nothing can be added to a detached directory, and others' removals
// touch the inodes that this reads.
class RemovalBatch {
 public:
  RemovalBatch(Trees& trees, InodeId top, wire::DetachmentT detachment, InodeId fresh_id)
      : trees_(trees),
        inodes_(trees.inodes()),
        transaction_(inodes_.transaction()),
        top_(top),
        detachment_(std::move(detachment)),
        fresh_id_(fresh_id) {}

  Result<RemovalOutcome> run(size_t limit) {
    outcome_.uid = caller().uid;
    SPATE_TRY(load_level());
    for (size_t done = 0; done < limit && (done == 0 || !transaction_.is_getting_old());) {
      const std::optional<Inode> directory = SPATE_TRY(inodes_.find(level_.directory));
      const size_t visited = directory ? SPATE_TRY(visit_entries(*directory, limit - done)) : 0;
      done += std::max<size_t>(visited, 1);
      if (visited > 0) continue;
      if (detachment_.depth == 1) {
        SPATE_TRY(finish());
        return outcome_;
      }
      SPATE_TRY(ascend(directory));
    }
    save_level();
    transaction_.set(keys::detachment(top_), wire::encode_record(detachment_));
    return outcome_;
  }

 private:
  const Caller& caller() const { return *detachment_.caller; }
  std::string level_key() const { return keys::removal_level(top_, detachment_.depth); }
  void save_level() { transaction_.set(level_key(), wire::encode_record(level_)); }

  Result<> load_level() {
    auto level =
        SPATE_TRY(read_record<wire::RemovalLevelT>(transaction_, level_key(), "a removal's level"));
    if (!level) return fail(EBADMSG, "level {} of its removal is missing", detachment_.depth);
    level_ = *std::move(level);
    return {};
  }

  // Gives how many entries it has dealt with: none once the directory is finished.
  Result<size_t> visit_entries(const Inode& directory, size_t limit) {
    if (!directory.seals.empty() || !check_access(caller(), directory, may_read | may_search)) {
      level_.may_keep_entries = true;
      return 0;
    }
    const std::vector<Entry> entries =
        SPATE_TRY(inodes_.entries(directory.id, level_.after, std::min(limit, entries_per_read)));
    size_t visited = 0;
    for (const Entry& entry : entries) {
      ++visited;
      level_.after = entry.name;
      const Result<Inode> child = inodes_.load_child(directory.id, entry);
      if (!child) {
        if (!is_damage(child.error())) return fail(child.error());
        level_.may_keep_entries = true;
      } else if (is_directory(*child)) {
        save_level();
        ++detachment_.depth;
        level_ = {.directory = child->id};
        break;
      } else {
        SPATE_TRY(remove_if_allowed(directory, *child));
      }
    }
    return visited;
  }

  // `child` is what the level's cursor names.
  Result<> remove_if_allowed(const Inode& directory, const Inode& child) {
    if (!check_removal(caller(), directory, child)) {
      level_.may_keep_entries = true;
      return {};
    }
    const Result<> dropped = drop_name(trees_, directory, level_.after, child);
    if (dropped) {
      ++outcome_.entries_removed;
    } else if (is_damage(dropped.error())) {
      level_.may_keep_entries = true;
    } else {
      return dropped;
    }
    return {};
  }

  // Looking would step over the tombstones of all that was removed, so it is avoided.
  Result<bool> is_level_empty() {
    if (!level_.may_keep_entries) return true;
    return inodes_.is_empty(level_.directory);
  }

  // Without `finished`, somebody else has removed it.
  Result<> ascend(const std::optional<Inode>& finished) {
    const bool is_empty = SPATE_TRY(is_level_empty());
    transaction_.clear(level_key());
    --detachment_.depth;
    SPATE_TRY(load_level());
    if (!finished) return {};
    if (is_empty) return remove_if_allowed(SPATE_TRY(inodes_.load(level_.directory)), *finished);
    level_.may_keep_entries = true;
    return {};
  }

  Result<> finish() {
    const Inode top = SPATE_TRY(inodes_.load(top_));
    if (SPATE_TRY(is_level_empty())) {
      SPATE_TRY(trees_.release(top));
      SPATE_TRY(inodes_.break_routes(top));
      inodes_.erase(top);
      ++outcome_.entries_removed;
    } else {
      outcome_.kept_at = SPATE_TRY(put_back(trees_, top, detachment_.parent, fresh_id_));
    }
    transaction_.clear(level_key());
    transaction_.clear(keys::detachment(top_));
    transaction_.add(keys::detachment_count(), -1);
    return {};
  }

  Trees& trees_;
  Inodes& inodes_;
  kv::Transaction& transaction_;
  const InodeId top_;
  wire::DetachmentT detachment_;
  const InodeId fresh_id_;
  wire::RemovalLevelT level_;
  RemovalOutcome outcome_;
};

}  // namespace

Remover::Remover(kv::Store& store, const io::Clock& clock, size_t batch_entries)
    : store_(store),
      clock_(clock),
      batch_entries_(batch_entries),
      ids_(store, clock),
      detachments_(keys::detachments()) {}

Result<Remover::Progress> Remover::step() {
  const bool begins_lap = detachments_.at_start();
  const auto next = SPATE_TRY(detachments_.next_page(store_, 1));
  if (next.empty()) return Progress{.has_more = !begins_lap};
  const std::string& key = next.front().key;
  const InodeId top = keys::inode_in(key);
  const InodeId fresh_id = SPATE_TRY(ids_.next());

  RemovalOutcome outcome;
  const auto remove_batch = [&](kv::Transaction& transaction, size_t limit) -> Result<> {
    auto detachment = SPATE_TRY(read_record<wire::DetachmentT>(transaction, key, "its record"));
    if (!detachment) return {};
    Inodes inodes(transaction, clock_.wall_time());
    Trees trees(inodes);
    outcome = SPATE_TRY(RemovalBatch(trees, top, *std::move(detachment), fresh_id).run(limit));
    return {};
  };
  if (const Result<> removed = run_batch(store_, batch_entries_, remove_batch); !removed) {
    return fail_about(fmt::format("detached directory {}", raw(top)), removed.error());
  }
  if (!outcome.kept_at.empty()) {
    log::warning("user {} may not remove all of a directory; the rest is at {}", outcome.uid,
                 outcome.kept_at);
  }
  return Progress{.entries_removed = outcome.entries_removed, .has_more = true};
}

}  // namespace spate::meta
