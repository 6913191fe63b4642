#include "kvcache/node/service.h"

#include "unit/kvcache/store_fixture.h"

namespace spate::kvcache {
namespace {

class CacheService : public CacheStore {
 protected:
  CacheService() { catalog.settled = true; }

  void renew(uint64_t version) {
    wire::RoutingT routing;
    routing.version = RoutingVersion{version};
    routing.caches = std::make_unique<wire::CacheCatalogT>(catalog);
    service.renew(std::make_shared<cluster::Routing>(std::move(routing)), scheduler.now() + 2s);
  }

  Result<Store*> admit(const wire::CacheTarget& wanted, bool changes_values = false) {
    return await<Store*>(
        [&](auto done) { service.admit(wanted, changes_values, std::move(done)); });
  }

  std::optional<Error> open_failure;
  Service service{scheduler, [this](Callback<Store*> done) {
                    scheduler.post_after(100ms, [this, done = std::move(done)]() mutable {
                      done(open_failure ? fail(*open_failure) : Result<Store*>(store.get()));
                    });
                  }};
};

TEST_F(CacheService, ARequestWaitsForTheDiskToHearOfItsCache) {
  scheduler.post_after(500ms, [this] { renew(10); });
  EXPECT_EQ(must(admit(target())), store.get());
}

TEST_F(CacheService, NothingIsServedWithoutALeaseOrUnderAnotherPlacement) {
  renew(10);
  const wire::CacheTarget old = target();
  must(admit(old));
  place_on(catalog.disks);
  catalog.settled = false;
  renew(11);
  EXPECT_TRUE(fails_with(admit(old), EREMCHG));
  EXPECT_TRUE(fails_with(admit(target(), true), EBUSY));
  must(admit(target()));
  scheduler.advance(2s);
  EXPECT_TRUE(fails_with(admit(target()), EAGAIN));
}

TEST_F(CacheService, AStoreThatCannotBeOpenedIsNamedAndTriedAgain) {
  open_failure = Error{EROFS, "it is read-only"};
  renew(10);
  EXPECT_TRUE(fails_with(admit(target()), EIO, "it is read-only"));
  open_failure.reset();
  scheduler.advance(31s);
  renew(10);
  EXPECT_EQ(must(admit(target())), store.get());
}

}  // namespace
}  // namespace spate::kvcache
