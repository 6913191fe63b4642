#include "monitor/activity.h"

#include <gtest/gtest.h>

#include "io/event_loop.h"
#include "io/meters.h"
#include "monitor/exports.h"

namespace spate::monitor {
namespace {

using wire::Method;
using wire::Work;

class Metered : public ::testing::Test {
 protected:
  static void serve(const io::Meter& meter, Method method, int times, Duration latency,
                    size_t sent_bytes = 0, int error_code = 0) {
    for (int i = 0; i < times; ++i) meter.add({method, latency, 0, sent_bytes, error_code});
  }

  Readings read_at(Duration uptime) {
    wire::MetersReplyT reply = meters.read(/*with_clients=*/true);
    reply.uptime_ns = uptime / 1ns;
    return {{"node", reply}};
  }

  io::EventLoop first_loop{"first"};
  io::EventLoop second_loop{"second"};
  io::Meters meters;
  const io::Meter trainer = meters.meter_for(first_loop, {"10.0.0.1", 1, "python", "ada"});
  const io::Meter lister = meters.meter_for(second_loop, {"10.0.0.2", 2, "spate ls", ""});
};

TEST_F(Metered, RatesAndPercentilesAreOfTheIntervalAlone) {
  serve(trainer, Method::read, 1000, 3s, gib);
  const Readings before = read_at(10s);
  serve(trainer, Method::read, 96, 150us, mib);
  serve(lister, Method::cache_get, 4, 15ms, mib);
  serve(lister, Method::update, 50, 1ms, mib);

  const Activity activity = activity_between(before, read_at(12s));
  const Load& reads = activity.total[Work::read];
  EXPECT_EQ(reads.requests_per_s, 50);
  EXPECT_EQ(reads.bytes_per_s, 50 * mib);
  EXPECT_NEAR(reads.latency_at(0.48).value_or(0), 150e-6, 1e-9);
  EXPECT_NEAR(reads.latency_at(0.99).value_or(0), 17.5e-3, 1e-9);
  EXPECT_EQ(activity.total[Work::write].latency_at(0.5), std::nullopt);
}

TEST_F(Metered, ClientsAreRankedByWhatTheyDidLately) {
  serve(trainer, Method::read, 1000, 1ms, gib);
  const Readings before = read_at(1s);
  serve(trainer, Method::read, 1, 1ms, mib);
  serve(lister, Method::list, 500, 1ms);
  serve(meters.meter_for(first_loop, {"10.0.0.3", 3, "spate storage", ""}), Method::update, 9, 1ms);

  const std::vector<ClientLoad> clients = activity_between(before, read_at(2s)).clients;
  ASSERT_EQ(clients.size(), 2);
  EXPECT_EQ(clients[0].program, "spate ls");
  EXPECT_EQ(clients[0].requests_per_s, 500);
  EXPECT_EQ(clients[1].token, "ada");
  EXPECT_EQ(clients[1].read_bytes_per_s, mib);
}

TEST_F(Metered, AServerThatRestartedCountsFromItsStart) {
  serve(trainer, Method::read, 10, 1ms);
  Readings before = read_at(100s);
  ++before.at("node").instance;
  EXPECT_EQ(activity_between(before, read_at(2s)).total[Work::read].requests_per_s, 5);
  EXPECT_TRUE(activity_between({}, before).servers.empty());
}

TEST_F(Metered, DepartedClientsAreForgottenAndConnectedOnesKept) {
  serve(trainer, Method::read, 2, 1ms);
  serve(meters.meter_for(first_loop, {"10.0.0.8", 1, "departed", ""}), Method::read, 9, 1ms);
  for (uint32_t pid = 0; pid < 20'000; ++pid) {
    serve(meters.meter_for(first_loop, {"10.0.0.9", pid, "spate cat", ""}), Method::read, 1, 1ms);
  }
  EXPECT_EQ(meters.read(/*with_clients=*/true).clients.at(0)->token, "ada");
}

TEST_F(Metered, OfACrowdOnlyTheBusiestAreListed) {
  for (int pid = 1; pid <= 1000; ++pid) {
    serve(meters.meter_for(first_loop, {"10.0.0.9", pid, "spate cat", ""}), Method::read, pid, 1ms);
  }
  Readings before = read_at(1s);
  auto& listed = before.at("node").clients;
  ASSERT_EQ(listed.size(), wire::max_metered_clients);
  EXPECT_EQ(listed.front()->pid, 1000);
  // One that joins the list has not done all its work since the last reading.
  listed.erase(listed.begin());
  EXPECT_TRUE(activity_between(before, read_at(2s)).clients.empty());
}

TEST_F(Metered, AScrapeHasFaultsButNotRefusalsAsErrors) {
  serve(trainer, Method::open, 3, 1ms, 0, ENOENT);
  serve(trainer, Method::open, 2, 1min, 0, EIO);
  serve(trainer, Method{9999}, 1, 1ms, 0, ENOSYS);
  Metrics metrics;
  add_meters(metrics, meters.read(false));
  add_disk(metrics, {.path = "/a\"} 1\n\xff"});
  for (const char* line : {R"(spate_request_errors_total{procedure="open",work="metadata"} 2)",
                           R"(_bucket{procedure="open",work="metadata",le="10"} 3)",
                           R"(_bucket{procedure="open",work="metadata",le="+Inf"} 5)",
                           R"(_count{procedure="unknown",work="other"} 1)",
                           R"(spate_disk_failed{disk="/a\"} 1%0A%FF"} 0)"}) {
    EXPECT_TRUE(metrics.text().contains(line)) << line << " is not in " << metrics.text();
  }
}

}  // namespace
}  // namespace spate::monitor
