#include "server/capabilities.h"

#include <array>
#include <cstring>

namespace spate::server {
namespace {

using SignatureWords = std::array<uint64_t, 2>;

SignatureWords words_of(const std::string& signature) {
  SignatureWords words{};
  std::memcpy(words.data(), signature.data(), sizeof words);
  return words;
}

}  // namespace

std::string Capabilities::signature(std::string_view purpose,
                                    const std::vector<uint64_t>& fields) const {
  std::string text = fmt::format("spate {} {} ", purpose, raw(token_));
  text.append(reinterpret_cast<const char*>(fields.data()), fields.size() * sizeof(uint64_t));
  return key_.sign(text).substr(0, sizeof(SignatureWords));
}

std::string Capabilities::signature(const wire::GrantT& grant) const {
  std::vector<uint64_t> fields{
      raw(grant.inode),  raw(grant.epoch),       static_cast<uint64_t>(grant.expires_s),
      grant.write_reach, grant.backed ? 1U : 0U, grant.write_only ? 1U : 0U};
  for (const ChainId chain : grant.write_chains) fields.push_back(raw(chain));
  return signature("grant", fields);
}

void Capabilities::sign(wire::GrantT& grant) const {
  const std::string bytes = signature(grant);
  grant.capability.assign(bytes.begin(), bytes.end());
}

bool Capabilities::is_signed(const wire::GrantT& grant) const {
  return io::is_same_secret(
      signature(grant),
      {reinterpret_cast<const char*>(grant.capability.data()), grant.capability.size()});
}

wire::Pass Capabilities::pass(InodeId inode, wire::Right right) const {
  const auto [high, low] = words_of(signature("pass", {raw(inode), raw(right)}));
  return {inode, high, low, right};
}

bool Capabilities::is_signed(const wire::Pass& shown) const {
  const SignatureWords words{shown.signature_high(), shown.signature_low()};
  return io::is_same_secret(signature("pass", {raw(shown.inode()), raw(shown.right())}),
                            {reinterpret_cast<const char*>(words.data()), sizeof words});
}

ClientId Capabilities::own_id(ClientId claimed) const {
  if (claimed == ClientId::none) return claimed;
  return ClientId{words_of(signature("client", {raw(claimed)})).front()};
}

}  // namespace spate::server
