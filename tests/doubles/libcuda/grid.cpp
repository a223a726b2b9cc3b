// Each CUDA thread is a fiber. Blocks run in turn; inside a block, each warp runs as far as it can
// before the next one starts, so a missing __syncthreads gives a wrong number every time.
//
// makecontext gives a fiber its stack, but switches use siglongjmp, since swapcontext makes a
// system call each time. The fortified siglongjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "grid.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "../environment.h"

namespace doubles {
namespace {

constexpr std::size_t stack_size = 256 << 10;
constexpr std::size_t stack_guard_size = 1 << 20;

// What a shuffle reads from a lane that takes no part in it, which CUDA leaves undefined.
constexpr std::uint64_t undefined_value = 0xcdcdcdcdcdcdcdcd;

enum class State { fresh, ready, at_block_barrier, at_warp_barrier, exited };

struct Thread {
    bool has_fiber;
    sigjmp_buf start;   // the bottom of the fiber, from where it runs a kernel anew
    sigjmp_buf resume;  // the barrier that it waits at
    State state;
    Dim3 index;
    unsigned mask, source;
    std::uint64_t offered, received;
};

struct Grid {
    const HostKernel* kernel;
    void* const* arguments;
    Position position;
    unsigned block_threads;
    pthread_t host_thread;
    Result fault;
};

Grid grid;
Thread threads[max_block_threads];
Thread* running;
sigjmp_buf scheduler;

// What a fiber does

void wait_in(State state) {
    running->state = state;
    if (!sigsetjmp(running->resume, 0)) siglongjmp(scheduler, 1);
}

[[noreturn]] void fail(Result fault) {
    grid.fault = fault;
    siglongjmp(scheduler, 1);
}

constexpr Intrinsics intrinsics{
    .sync_block = [] { wait_in(State::at_block_barrier); },
    .exchange =
        [](unsigned mask, std::uint64_t value, unsigned source) {
            running->mask = mask;
            running->offered = value;
            running->source = source;
            wait_in(State::at_warp_barrier);
            return running->received;
        },
    .trap = [] { fail(launch_failed); },
};

// Never returns, so its frame stays valid for every later jump to `start`.
void fiber_main() {
    sigsetjmp(running->start, 0);
    grid.position.thread = running->index;
    grid.kernel->run_thread(intrinsics, grid.position, grid.arguments);
    running->state = State::exited;
    siglongjmp(scheduler, 1);
}

// What the scheduler does

void enter_new_fiber() {
    void* region = mmap(nullptr, stack_guard_size + stack_size, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (region == MAP_FAILED) give_up("cannot run a kernel", "no address space for a stack");
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {static_cast<char*>(region) + stack_guard_size, 0, stack_size};
    mprotect(context.uc_stack.ss_sp, stack_size, PROT_READ | PROT_WRITE);
    makecontext(&context, fiber_main, 0);
    running->has_fiber = true;
    setcontext(&context);
}

// Returns when the thread waits, exits or faults.
void run_thread(Thread& thread) {
    running = &thread;
    if (sigsetjmp(scheduler, 0)) return;
    if (!running->has_fiber) enter_new_fiber();
    siglongjmp(running->state == State::fresh ? running->start : running->resume, 1);
}

struct Warp {
    Thread* lanes;
    unsigned size;

    // Lanes that have exited, or that a partial warp lacks, hold nobody up.
    bool release(unsigned mask) const {
        unsigned arrived = 0;
        for (unsigned i = 0; i < size; i++) {
            if (!(mask >> i & 1) || lanes[i].state == State::exited) continue;
            if (lanes[i].state != State::at_warp_barrier || lanes[i].mask != mask) return false;
            arrived |= 1u << i;
        }
        for (unsigned i = 0; i < size; i++) {
            if (!(arrived >> i & 1)) continue;
            unsigned source = lanes[i].source;
            bool takes_part = source < size && arrived >> source & 1;
            lanes[i].received = takes_part ? lanes[source].offered : undefined_value;
            lanes[i].state = State::ready;
        }
        return arrived != 0;
    }

    void run() const {
        for (bool released = true; released;) {
            for (unsigned i = 0; i < size; i++) {
                State state = lanes[i].state;
                if (state == State::fresh || state == State::ready) run_thread(lanes[i]);
                if (grid.fault != success) return;
            }
            released = false;
            for (unsigned i = 0; i < size; i++) {
                if (lanes[i].state == State::at_warp_barrier) released |= release(lanes[i].mask);
            }
        }
    }
};

// Call when no thread can run. Returns whether any can now.
bool release_block_barrier() {
    bool released = false;
    for (unsigned i = 0; i < grid.block_threads; i++) {
        if (threads[i].state == State::at_warp_barrier) {
            complain("deadlock in a kernel", "a lane waits for lanes that never come");
            grid.fault = launch_failed;
            return false;
        }
        if (threads[i].state == State::at_block_barrier) {
            threads[i].state = State::ready;
            released = true;
        }
    }
    return released;
}

void run_block() {
    Dim3 size = grid.position.block_size;
    for (unsigned i = 0; i < grid.block_threads; i++) {
        threads[i].state = State::fresh;
        threads[i].index = {i % size.x, i / size.x % size.y, i / size.x / size.y};
    }
    do {
        for (unsigned first = 0; first < grid.block_threads; first += warp_size) {
            unsigned left = grid.block_threads - first;
            Warp{threads + first, left < warp_size ? left : warp_size}.run();
            if (grid.fault != success) return;
        }
    } while (release_block_barrier());
}

// While it lives, a crash of the calling thread is a fault of the grid.
class FaultCatcher {
public:
    FaultCatcher() {
        static char signal_stack[128 << 10];  // the fault may be a fiber's stack overflowing
        stack_t stack{signal_stack, 0, sizeof signal_stack};
        sigaltstack(&stack, &previous_stack_);
        struct sigaction action {};
        action.sa_handler = on_signal;
        action.sa_flags = SA_ONSTACK | SA_NODEFER;  // the handler leaves by a jump
        for (int signal : signals) sigaction(signal, &action, &previous_[signal]);
    }

    ~FaultCatcher() {
        for (int signal : signals) sigaction(signal, &previous_[signal], nullptr);
        sigaltstack(&previous_stack_, nullptr);
    }

private:
    static void on_signal(int signal) {
        if (pthread_equal(pthread_self(), grid.host_thread)) {
            fail(signal == SIGSEGV || signal == SIGBUS ? illegal_address : launch_failed);
        }
        // Another thread's crash: it happens again on return, under the program's own handler.
        sigaction(signal, &previous_[signal], nullptr);
    }

    static constexpr int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    static inline struct sigaction previous_[NSIG];
    stack_t previous_stack_;
};

}  // namespace

Result run_grid(const HostKernel& kernel, Dim3 size, Dim3 block, void* const* arguments) {
    grid = {
        .kernel = &kernel,
        .arguments = arguments,
        .position = {.thread = {}, .block = {}, .block_size = block, .grid_size = size},
        .block_threads = block.x * block.y * block.z,
        .host_thread = pthread_self(),
        .fault = success,
    };
    FaultCatcher catcher;
    Dim3& at = grid.position.block;
    for (at.z = 0; at.z < size.z; at.z++) {
        for (at.y = 0; at.y < size.y; at.y++) {
            for (at.x = 0; at.x < size.x; at.x++) {
                run_block();
                if (grid.fault != success) return grid.fault;
            }
        }
    }
    return success;
}

}  // namespace doubles
