#include "io/page_loans.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <string>

#include "base/files.h"

namespace spate::io {
namespace {

class Lending : public ::testing::Test {
 protected:
  void SetUp() override {
    std::array<int, 2> ends{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
    ours = FileDescriptor(ends[0]);
    theirs = FileDescriptor(ends[1]);
  }

  static Buffer pages_of(char fill, size_t size = min_loan_bytes) {
    Buffer pages = Buffer::allocate_pages(size);
    std::ranges::fill(pages.span(), static_cast<std::byte>(fill));
    return pages;
  }

  std::string receive_all() const {
    std::string bytes(4 * mib, '\0');
    bytes.resize(std::max<ssize_t>(recv(theirs.get(), bytes.data(), bytes.size(), 0), 0));
    return bytes;
  }

  // Lends and sends a piece, and keeps no handle to it.
  const std::byte* lend_and_send(uint64_t call_id, char fill) {
    const Buffer pages = pages_of(fill);
    EXPECT_TRUE(loans.lend(call_id, pages));
    EXPECT_EQ(send_lent(ours.get(), pages), std::ssize(pages));
    return pages.data();
  }

  FileDescriptor ours;
  FileDescriptor theirs;
  PageLoans loans;
};

TEST_F(Lending, OnlyLargePooledBytesAreLent) {
  EXPECT_FALSE(loans.lend(1, pages_of('a', min_loan_bytes - 1)));
  EXPECT_FALSE(loans.lend(1, Buffer::allocate(mib)));
  EXPECT_TRUE(loans.lend(1, pages_of('a', mib).slice(5, min_loan_bytes)));
}

TEST_F(Lending, PagesAreUsedAgainOnlyOnceRepaid) {
  const std::byte* lent = lend_and_send(7, 'a');
  loans.repay(8);
  EXPECT_NE(pages_of('x').data(), lent);
  EXPECT_EQ(receive_all(), std::string(min_loan_bytes, 'a'));
  loans.repay(7);
  EXPECT_EQ(pages_of('x').data(), lent);
}

TEST_F(Lending, APeerThatReadsAfterTheLoanIsWrittenOffGetsTheBytesThatWereSent) {
  const std::byte* lent = lend_and_send(7, 'a');
  loans.write_off();
  ASSERT_EQ(pages_of('x').data(), lent);
  EXPECT_EQ(receive_all(), std::string(min_loan_bytes, 'a'));
}

TEST_F(Lending, APeerThatNeverRepaysIsLentNoMoreUntilItDoes) {
  const Buffer pages = pages_of('a', mib);
  uint64_t call_id = 1;
  while (call_id < 1000 && loans.lend(call_id, pages)) ++call_id;
  ASSERT_LT(call_id, 1000);
  loans.repay(2);
  EXPECT_TRUE(loans.lend(call_id, pages));
  EXPECT_TRUE(loans.lend(call_id, pages));
  EXPECT_FALSE(loans.lend(call_id, pages));
}

TEST_F(Lending, WhatAFullSocketDidNotTakeIsNotSentWithTheNextBytes) {
  const ssize_t taken = send_lent(ours.get(), pages_of('a', 2 * mib));
  ASSERT_GT(taken, 0);
  ASSERT_LT(taken, 2 * mib);
  EXPECT_EQ(receive_all().size(), taken);
  lend_and_send(1, 'b');
  EXPECT_EQ(receive_all(), std::string(min_loan_bytes, 'b'));
}

TEST_F(Lending, AClosedPeerGivesAnErrorAndNoSignal) {
  theirs = {};
  EXPECT_EQ(send_lent(ours.get(), pages_of('a')), -1);
  EXPECT_EQ(errno, EPIPE);
}

}  // namespace
}  // namespace spate::io
