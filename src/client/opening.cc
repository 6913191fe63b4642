#include "client/opening.h"

#include "client/context.h"
#include "client/file_state.h"
#include "cluster/stripe.h"

namespace spate::client {
namespace {

// EREMCHG if the file's chains are newer than this client's routing.
Result<std::shared_ptr<File>> find_or_make(Context& context, const wire::OpenReplyT& opened) {
  std::shared_ptr<File> file = context.files.find(opened.inode->id);
  if (!file) {
    std::vector<ChainId> chains =
        SPATE_TRY(cluster::stripe_chains(opened.inode->layout, *context.session.routing()));
    file = SPATE_TRY(context.files.find_or_add(opened.inode->id, [&] {
      return std::make_shared<File>(context, opened, std::move(chains));
    }));
  }
  file->state().observe(opened);
  return file;
}

Result<std::shared_ptr<File>> as_opening_outcome(Result<std::shared_ptr<File>> file) {
  if (!file && file.error().code != EMFILE) file.error().code = EIO;
  return file;
}

}  // namespace

void adopt(Context& context, wire::OpenReplyT opened, Callback<std::shared_ptr<File>> done) {
  Result<std::shared_ptr<File>> file = find_or_make(context, opened);
  if (file || file.error().code != EREMCHG) return done(as_opening_outcome(std::move(file)));
  context.session.fetch_routing(
      [&context, opened = std::move(opened), done = std::move(done)](Result<> fetched) mutable {
        if (!fetched) return done(fail(std::move(fetched).error()));
        done(as_opening_outcome(find_or_make(context, opened)));
      });
}

}  // namespace spate::client
