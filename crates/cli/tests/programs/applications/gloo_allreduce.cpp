// One rank of Gloo's allreduce over its ibverbs transport, which checks every sum.
// Usage: gloo_allreduce RANK RANKS DIRECTORY. The ranks meet through files in the directory.

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <gloo/allreduce_halving_doubling.h>
#include <gloo/allreduce_ring.h>
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/barrier_all_to_all.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

namespace {

using Context = std::shared_ptr<gloo::Context>;

// Differs with each argument, so that a stale, misplaced or missing part changes the sum.
uint64_t term(uint64_t rank, uint64_t round, uint64_t index) {
  return (index + 1) * (2 * (rank * 1000 + round) + 1) * 0x9e3779b97f4a7c15;
}

template <template <typename> class Algorithm>
void check(const char *name, const Context &context, gloo::BarrierAllToAll &barrier) {
  for (int count : {8, 1000, 65537, 1 << 20}) {
    std::vector<uint64_t> data(count);
    Algorithm<uint64_t> allreduce(context, {data.data()}, count);
    for (int round = 0; round < 3; round++) {
      for (int index = 0; index < count; index++) data[index] = term(context->rank, round, index);
      allreduce.run();
      for (int index = 0; index < count; index++) {
        uint64_t sum = 0;
        for (int rank = 0; rank < context->size; rank++) sum += term(rank, round, index);
        if (data[index] != sum) {
          throw std::runtime_error(std::string(name) + ": element " + std::to_string(index) + " of " +
                                   std::to_string(count) + " is wrong");
        }
      }
      // The data is not ours to change or free until every rank has finished with it.
      barrier.run();
    }
  }
  std::cout << name << " verified" << std::endl;
}

}  // namespace

int main(int argc, char **argv) {
  if (argc != 4) {
    std::cerr << "usage: gloo_allreduce RANK RANKS DIRECTORY\n";
    return 2;
  }
  auto device = gloo::transport::ibverbs::CreateDevice({"ghost0", 1, 0});
  auto mesh = std::make_shared<gloo::rendezvous::Context>(std::stoi(argv[1]), std::stoi(argv[2]));
  gloo::rendezvous::FileStore store(argv[3]);
  mesh->connectFullMesh(store, device);

  gloo::BarrierAllToAll barrier(mesh);
  check<gloo::AllreduceRing>("ring", mesh, barrier);
  check<gloo::AllreduceRingChunked>("chunked ring", mesh, barrier);
  check<gloo::AllreduceHalvingDoubling>("halving and doubling", mesh, barrier);

  // Gloo's barrier never waits for its own sends, yet its destructor aborts if one is pending. So the ranks part
  // through the store, once none needs another, and skip the destructors.
  store.set(std::string("done-") + argv[1], {'.'});
  for (int rank = 0; rank < mesh->size; rank++) store.wait({"done-" + std::to_string(rank)});
  std::_Exit(0);
}
