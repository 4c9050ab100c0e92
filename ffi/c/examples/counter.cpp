// Three threads, each with a worker of its own, add to a counter in a fourth worker's memory.
// Every worker sleeps while it waits.
#include <spinwire.h>

#include <atomic>
#include <iostream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace {

spinwire_status check(spinwire_status status) {
    if (status < 0) throw std::runtime_error(spinwire_last_error());
    return status;
}

template <typename Struct> Struct sized() {
    Struct value{};
    value.size = sizeof value;
    return value;
}

class Worker {
public:
    Worker() {
        const char *settings[] = {"may_sleep=yes", "peers=4", nullptr};
        auto options = sized<spinwire_worker_options>();
        options.settings = settings;
        check(spinwire_worker_create(&options, &handle_));
    }
    Worker(const Worker &) = delete;
    Worker &operator=(const Worker &) = delete;
    ~Worker() { spinwire_worker_destroy(handle_); }
    operator spinwire_worker() const { return handle_; }

    // Calls `start` with a completion, and waits for the operation that it started.
    template <typename Start> void run(Start start) {
        auto done = sized<spinwire_completion>();
        if (check(start(&done)) == SPINWIRE_PENDING)
            check(spinwire_wait_for(handle_, done.request, SPINWIRE_FOREVER, &done));
    }

private:
    spinwire_worker handle_{};
};

void add_many(const std::string &address, const spinwire_key &key, int times) {
    Worker worker;
    spinwire_endpoint owner;
    check(spinwire_connect(worker, address.c_str(), nullptr, &owner));
    for (int i = 0; i < times; i++)
        worker.run([&](auto *done) {
            return spinwire_atomic(worker, owner, &key, 0, SPINWIRE_ATOMIC_ADD, 1, 0, nullptr, done);
        });
    worker.run([&](auto *done) { return spinwire_close(worker, owner, SPINWIRE_FOREVER, nullptr, done); });
}

} // namespace

int main() {
    constexpr int THREADS = 3, TIMES = 1000;
    Worker owner;
    void *counter;
    spinwire_region region;
    spinwire_key key;
    char address[SPINWIRE_TEXT_CAPACITY];
    check(spinwire_allocate_shared(owner, sizeof(uint64_t), &counter));
    check(spinwire_register(owner, counter, sizeof(uint64_t), SPINWIRE_ACCESS_ATOMIC, &region, &key));
    check(spinwire_worker_address(owner, address, sizeof address));

    std::atomic<int> running{THREADS};
    std::vector<std::thread> threads;
    for (int i = 0; i < THREADS; i++)
        threads.emplace_back([&] {
            add_many(address, key, TIMES);
            running--;
            spinwire_signal(owner);
        });
    while (running > 0) check(spinwire_wait(owner, SPINWIRE_FOREVER));
    for (auto &thread : threads) thread.join();

    owner.run([&](auto *done) { return spinwire_deregister(owner, region, nullptr, done); });
    std::cout << *static_cast<uint64_t *>(counter) << '\n';
}
