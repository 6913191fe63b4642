#include "meta/auditor.h"

#include <cerrno>
#include <tuple>
#include <unordered_set>

#include "cluster/records.h"
#include "meta/keys.h"
#include "meta/record_audit.h"
#include "meta/records.h"
#include "meta/scout.h"

namespace spate::meta {
namespace {

// None if the entry is damaged.
InodeId child_in(const kv::KeyValue& entry) {
  const auto decoded = wire::decode_record<wire::DirectoryEntryT>(entry.value, "an entry");
  return decoded ? decoded->inode : InodeId::none;
}

Result<> check_count(const std::vector<uint64_t>& inodes) {
  if (inodes.size() <= wire::max_audit_inodes) return {};
  return fail(EINVAL, "{} inodes are over the limit of {}", inodes.size(), wire::max_audit_inodes);
}

// A meta server hears of new chains a moment after the manager, and another may have made files on
// them by then.
Result<> check_is_current(kv::Transaction& transaction, const cluster::Routing& routing) {
  const auto stored = SPATE_TRY(cluster::read_cluster(transaction));
  if (!stored || (!stored->restored && stored->routing_version <= routing.version())) return {};
  return fail(EAGAIN, "this meta server does not have the latest routing yet");
}

class StoreAuditor final : public Auditor {
 public:
  StoreAuditor(kv::Store& store, GetRouting routing, size_t page_records)
      : store_(store), routing_(std::move(routing)), page_records_(page_records) {}

  Result<wire::AuditReplyT> serve(const wire::AuditRequestT& request) override {
    return kv::transact(store_, [&](kv::Transaction& transaction) -> Result<wire::AuditReplyT> {
      wire::AuditReplyT reply;
      const Page page = SPATE_TRY(read_page(transaction, keys::all(), request.from, reply.next));
      // Taken after the page, so that it has the chains of every file there.
      const cluster::RoutingPtr routing = routing_();
      scout(transaction, page.size(), [&](kv::Transaction& scouting, size_t i) {
        wire::AuditReplyT unused;
        std::ignore = RecordAudit(scouting, *routing, unused).check(page[i]);
      });
      RecordAudit audit(transaction, *routing, reply);
      if (request.from.empty()) SPATE_TRY(audit.check_root());
      for (const kv::KeyValue& record : page) {
        if (audit.is_spent() || (&record != page.data() && transaction.is_getting_old())) {
          reply.next = record.key;
          break;
        }
        SPATE_TRY(audit.check(record));
      }
      audit.finish();
      if (!reply.flaws.empty()) SPATE_TRY(check_is_current(transaction, *routing));
      return reply;
    });
  }

  Result<wire::LinksReplyT> serve(const wire::LinksRequestT& request) override {
    const auto is_wanted = [&](uint64_t place) {
      return request.first <= place && place <= request.last;
    };
    return kv::transact(store_, [&](kv::Transaction& transaction) -> Result<wire::LinksReplyT> {
      wire::LinksReplyT reply;
      const Page page = SPATE_TRY(read_entries(transaction, request.from, reply.next));
      scout(transaction, page.size(), [&](kv::Transaction& scouting, size_t i) {
        if (is_wanted(keys::place_in(page[i].key)))
          scouting.prefetch(keys::inode(child_in(page[i])));
      });
      for (const kv::KeyValue& entry : page) {
        const uint64_t child = keys::place_of(child_in(entry));
        const uint64_t directory = keys::place_in(entry.key);
        if (is_wanted(child)) reply.named.push_back(child);
        if (!is_wanted(directory)) continue;
        const StoredInode stored = SPATE_TRY(read_inode_at(transaction, child));
        if (stored.inode && is_directory(*stored.inode)) reply.parents.push_back(directory);
      }
      return reply;
    });
  }

  Result<wire::NamesReplyT> serve(const wire::NamesRequestT& request) override {
    SPATE_TRY(check_count(request.inodes));
    const std::unordered_set<uint64_t> wanted(request.inodes.begin(), request.inodes.end());
    return kv::transact(store_, [&](kv::Transaction& transaction) -> Result<wire::NamesReplyT> {
      wire::NamesReplyT reply;
      const Page page = SPATE_TRY(read_entries(transaction, request.from, reply.next));
      scout(transaction, page.size(), [&](kv::Transaction& scouting, size_t i) {
        if (!wanted.contains(raw(child_in(page[i])))) return;
        scouting.prefetch(keys::inode_at(keys::place_in(page[i].key)));
      });
      for (const kv::KeyValue& entry : page) {
        const InodeId child = child_in(entry);
        if (!wanted.contains(raw(child))) continue;
        const StoredInode holder = SPATE_TRY(read_inode_at(transaction, keys::place_in(entry.key)));
        wire::InodeNameT& name = *reply.names.emplace_back(std::make_unique<wire::InodeNameT>());
        name.inode = child;
        name.directory = holder.inode ? holder.inode->id : InodeId::none;
        name.name = keys::name_in(entry.key);
      }
      return reply;
    });
  }

  Result<wire::InspectReplyT> serve(const wire::InspectRequestT& request) override {
    SPATE_TRY(check_count(request.inodes));
    return kv::transact(store_, [&](kv::Transaction& transaction) -> Result<wire::InspectReplyT> {
      wire::InspectReplyT reply;
      scout(transaction, request.inodes.size(), [&](kv::Transaction& scouting, size_t i) {
        std::ignore = inspect(scouting, InodeId{request.inodes[i]}, request.chain);
      });
      for (const uint64_t id : request.inodes) {
        reply.inodes.push_back(SPATE_TRY(inspect(transaction, InodeId{id}, request.chain)));
      }
      return reply;
    });
  }

 private:
  using Page = std::vector<kv::KeyValue>;

  Result<Page> read_page(kv::Transaction& transaction, kv::KeyRange range, const std::string& from,
                         std::string& next) const {
    if (!from.empty()) {
      if (from < range.begin || from >= range.end)
        return fail(EINVAL, "no scan goes on from there");
      range.begin = from;
    }
    Page page = SPATE_TRY(transaction.get_range(range, page_records_, kv::Read::snapshot));
    if (page.size() == page_records_) next = page.back().key + '\0';
    return page;
  }

  Result<Page> read_entries(kv::Transaction& transaction, const std::string& from,
                            std::string& next) const {
    Page page = SPATE_TRY(read_page(transaction, keys::all_entries(), from, next));
    std::erase_if(page, [](const kv::KeyValue& record) {
      return keys::kind_of(record.key) != keys::Kind::entry;
    });
    return page;
  }

  static Result<std::unique_ptr<wire::InspectionT>> inspect(kv::Transaction& transaction,
                                                            InodeId id, ChainId chain) {
    auto found = std::make_unique<wire::InspectionT>();
    StoredInode stored = SPATE_TRY(read_inode_at(transaction, keys::place_of(id)));
    found->damaged = !stored.damage.empty();
    if (stored.inode) {
      const auto claim = SPATE_TRY(claim_of(transaction, *stored.inode));
      found->stamp = claim ? claim->stamp() : 0;
      found->inode = std::make_unique<Inode>(*std::move(stored.inode));
    } else {
      found->removal_pending =
          SPATE_TRY(transaction.get(keys::removal(chain, id), kv::Read::snapshot)).has_value();
    }
    return found;
  }

  kv::Store& store_;
  const GetRouting routing_;
  const size_t page_records_;
};

}  // namespace

std::unique_ptr<Auditor> make_auditor(kv::Store& store, GetRouting routing, size_t page_records) {
  return std::make_unique<StoreAuditor>(store, std::move(routing), page_records);
}

}  // namespace spate::meta
