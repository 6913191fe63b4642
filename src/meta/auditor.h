// The procedures of wire/meta_audit.h: as fsck calls them, and as a meta server answers them.
#pragma once

#include <memory>

#include "kv/store.h"
#include "meta/cutter.h"
#include "wire/meta_audit.h"

namespace spate::meta {

// Thread-safe; calls block. A damaged record is part of the answer, and never an error.
class Auditor {
 public:
  virtual ~Auditor() = default;

  virtual Result<wire::AuditReplyT> serve(const wire::AuditRequestT& request) = 0;
  virtual Result<wire::LinksReplyT> serve(const wire::LinksRequestT& request) = 0;
  virtual Result<wire::NamesReplyT> serve(const wire::NamesRequestT& request) = 0;
  virtual Result<wire::InspectReplyT> serve(const wire::InspectRequestT& request) = 0;
};

std::unique_ptr<Auditor> make_auditor(kv::Store& store, GetRouting routing,
                                      size_t page_records = 1024);

// Runs a scan to its end, and passes each reply to `visit`, which returns a Result<>.
template <class Request, class Visit>
Result<> scan_all(Auditor& auditor, Request request, Visit visit) {
  do {
    wire::ReplyTo<Request> reply = SPATE_TRY(auditor.serve(request));
    SPATE_TRY(visit(reply));
    request.from = std::move(reply.next);
  } while (!request.from.empty());
  return {};
}

}  // namespace spate::meta
