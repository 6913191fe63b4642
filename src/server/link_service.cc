#include "server/link_service.h"

#include <cerrno>

#include "base/random.h"
#include "bucket/signing.h"
#include "io/network.h"
#include "meta/links.h"

namespace spate::server {
namespace {

// Only what loading and exporting need, so that a signature can neither delete an object nor reach
// outside the prefix.
bool is_ours_to_sign(const wire::SignRequestT& request) {
  const auto are_among = [](const bucket::Fields& fields,
                            std::initializer_list<std::string_view> names) {
    return std::ranges::all_of(
        fields, [&](const auto& field) { return std::ranges::count(names, field->name) > 0; });
  };
  if (!are_among(request.headers,
                 {"range", "if-match", "if-none-match", "content-md5", "x-amz-meta-spate"})) {
    return false;
  }
  if (request.lists) {
    return request.method == "GET" &&
           are_among(request.query, {"max-keys", "encoding-type", "continuation-token"});
  }
  const std::string path = '/' + request.key + '/';
  const bool aborts = request.method == "DELETE" && request.query.size() == 1 &&
                      request.query[0]->name == "uploadId" && !request.query[0]->value.empty();
  return !request.key.empty() && !path.contains("/../") &&
         are_among(request.query, {"uploads", "uploadId", "partNumber"}) &&
         (aborts ||
          std::ranges::count(std::array{"GET", "HEAD", "PUT", "POST"}, request.method) > 0);
}

}  // namespace

LinkService::LinkService(kv::Store& store, io::ClusterKey key, meta::GetRouting routing)
    : store_(store),
      routing_(std::move(routing)),
      network_(io::make_tcp_network(loop_, std::move(key))) {}

Result<wire::SignReplyT> LinkService::serve(const wire::SignRequestT& request) {
  if (!is_ours_to_sign(request)) return fail(EINVAL, "a link makes no such request to its bucket");
  const meta::Link link =
      SPATE_TRY(kv::transact(store_, [&](kv::Transaction& transaction) -> Result<meta::Link> {
        meta::Inodes inodes(transaction, loop_.wall_time());
        SPATE_TRY(meta::check_link_owner(inodes, *request.caller, request.link));
        return meta::load_link(transaction, request.link);
      }));
  const std::string& service = link.credentials->metadata_service;
  return bucket::sign(request, *link.bucket,
                      service.empty() ? *link.credentials : SPATE_TRY(instance_.get(service)),
                      loop_.wall_time());
}

// A run notes its own end. Until then it is asked for again, of the same node while that is up.
Result<> LinkService::start_due_policies() {
  const cluster::RoutingPtr routing = routing_();
  for (const InodeId link : SPATE_TRY(meta::review_links(store_, loop_.wall_time()))) {
    const auto& nodes = routing->message().nodes;
    const auto chosen = std::ranges::max_element(nodes, {}, [&](const auto& node) {
      return std::pair(node->state == wire::NodeState::up, mix64(raw(link) + raw(node->id)));
    });
    if (chosen == nodes.end()) break;
    loop_.post([this, link, address = (*chosen)->address] {
      io::call(*network_, address, io::Lane::control, wire::RunPolicyRequestT{.link = link}, 5s,
               [](const auto&) {});
    });
  }
  return {};
}

}  // namespace spate::server
