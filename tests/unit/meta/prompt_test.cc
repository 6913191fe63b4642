// Requests that are served without blocking, and those that have to be handed on.
#include <fcntl.h>

#include "base/wait.h"
#include "kv/rocksdb/embedded_store.h"
#include "unit/meta/fixture.h"

namespace spate::meta {
namespace {

// MetaTest's own store cannot be prompt.
class PromptRequests : public MetaTest {
 protected:
  PromptRequests() {
    must(prepare_store(*bare_store, clock.wall_time(), 0, 0));
    must(server.serve(mkdir_request("d")));
  }

  template <class Request>
  static Result<wire::ReplyTo<Request>> promptly(FileSystem& by, const Request& request) {
    const Buffer reply = SPATE_TRY(wait_for<Buffer>([&](Callback<Buffer> done) {
      by.serve_promptly(wire::Procedure<Request>::method, wire::encode(request), std::move(done));
    }));
    return wire::decode<wire::ReplyTo<Request>>(reply.span());
  }

  wire::LookupsRequestT lookup_of(std::string path) {
    wire::LookupsRequestT request;
    request.lookups.push_back(std::make_unique<wire::LookupT>());
    request.lookups[0]->stat =
        std::make_unique<wire::StatRequestT>(request_for<wire::StatRequestT>(std::move(path)));
    return request;
  }

  void reopen() {
    bare_store.reset();
    bare_store = must(kv::open_embedded_store(bare_folder.path()));
  }

  testing::ScratchFolder bare_folder;
  std::unique_ptr<kv::Store> bare_store = must(kv::open_embedded_store(bare_folder.path()));
  Truncator bare_truncator{*bare_store, clock, cutter, get_routing};
  FileSystem server{*bare_store, clock, bare_truncator, get_routing};
};

TEST_F(PromptRequests, AChangeIsAppliedOnceWhicheverWayItsRepeatsGo) {
  const auto request = open_request("d/f", O_WRONLY | O_CREAT | O_EXCL | O_TRUNC);
  const InodeId made = must(promptly(server, request)).inode->id;
  EXPECT_EQ(must(promptly(server, lookup_of("d/f"))).outcomes.at(0)->inode->id, made);
  EXPECT_TRUE(fails_with(promptly(server, request), EAGAIN));
  EXPECT_EQ(must(server.serve(request)).inode->id, made);
}

TEST_F(PromptRequests, ARefusedChangeIsHandedOnSoThatItsRefusalIsStored) {
  const auto request = mkdir_request("d");
  EXPECT_TRUE(fails_with(promptly(server, request), EAGAIN));
  EXPECT_TRUE(fails_with(server.serve(request), EEXIST));
  EXPECT_TRUE(fails_with(promptly(server, open_request("absent", O_RDWR)), ENOENT, "absent"));
}

TEST_F(PromptRequests, ATruncationThatNeedsStorageIsHandedOnUntouched) {
  const Inode file = *must(promptly(server, open_request("f", O_WRONLY | O_CREAT))).inode;
  EXPECT_TRUE(fails_with(promptly(server, truncate_request("f", 9)), EAGAIN));
  EXPECT_EQ(*must(promptly(server, lookup_of("f"))).outcomes.at(0)->inode, file);
  EXPECT_EQ(cutter.calls, 0);
}

TEST_F(PromptRequests, WhatIsNotInMemoryFailsTheWholeBatchRatherThanOneLookup) {
  reopen();
  FileSystem restarted(*bare_store, clock, truncator, get_routing);
  EXPECT_TRUE(fails_with(promptly(restarted, lookup_of("d")), EAGAIN));
  const wire::LookupsReplyT read = must(restarted.serve(lookup_of("d")));
  EXPECT_EQ(*must(promptly(restarted, lookup_of("d"))).outcomes.at(0)->inode,
            *read.outcomes.at(0)->inode);
}

TEST_F(PromptRequests, AStoreThatMayBlockGetsNone) {
  EXPECT_TRUE(fails_with(promptly(file_system, lookup_of("")), EAGAIN));
}

}  // namespace
}  // namespace spate::meta
